// A page that is kept current while it is in sight, and that says so when it is not.

import { byId, h, setText } from "./dom.js";
import { problem } from "./widgets.js";

const PATIENCE_MILLISECONDS = 5000;
const NOT_ADMIN = "This page needs an admin key. If you have one, enter it under “API key”.";

export class LivePage {
  #element;
  #content;
  #options;
  #reason = h("span");
  #age = h("small", { ariaLive: "off" });
  #problem = problem(this.#reason, this.#age);
  #drawnAt = null;
  #turn = 0;
  #timer;
  #clock;

  /**
   * `load` gets the data and `draw` shows it, every `seconds` until `isFinal` says that there
   * is no need. The `header` is always shown, and the `content` once there is data.
   */
  constructor(name, { header, content, ...options }) {
    this.#options = { seconds: 2, isFinal: () => false, ...options };
    this.#content = h("div.content", { hidden: true }, ...content);
    this.#element = byId(`${name}-page`);
    this.#element.append(h("header", {}, ...header), this.#problem, this.#content);
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  /** Start afresh. What was drawn earlier may be old, or meant for another key. */
  open() {
    this.#clear();
    this.#report(null);
    return this.refresh();
  }

  /** Only the latest call draws. It alone plans the next, so a hung gateway is asked only once. */
  async refresh() {
    const turn = ++this.#turn;
    clearTimeout(this.#timer);
    if (this.#element.hidden || document.hidden) return clearInterval(this.#clock);
    this.#timer = setTimeout(
      () => this.#report("The gateway is not answering."),
      PATIENCE_MILLISECONDS,
    );
    let isFinal;
    try {
      const data = await this.#options.load();
      if (turn !== this.#turn) return;
      isFinal = this.#succeed(data);
    } catch (error) {
      if (turn !== this.#turn) return;
      isFinal = this.#fail(error);
    }
    clearTimeout(this.#timer);
    if (!isFinal) this.#timer = setTimeout(() => this.refresh(), this.#options.seconds * 1000);
  }

  #succeed(data) {
    this.#content.hidden = false;
    this.#options.draw(data);
    this.#drawnAt = Date.now();
    this.#report(null);
    return this.#options.isFinal(data);
  }

  /** Say whether it is useless to ask again. A request that has just ended is briefly a 404. */
  #fail({ status, message }) {
    const isRefused = status === 401 || status === 403;
    if (isRefused) this.#clear();
    this.#report(status === 403 ? NOT_ADMIN : message);
    return isRefused || (status === 404 && this.#drawnAt === null);
  }

  #clear() {
    this.#content.hidden = true;
    this.#drawnAt = null;
  }

  #report(reason) {
    this.#problem.hidden = !reason;
    this.#content.classList.toggle("stale", Boolean(reason));
    setText(this.#reason, reason ?? "");
    clearInterval(this.#clock);
    this.#age.textContent = "";
    if (!reason || this.#drawnAt === null) return;
    const tick = () => {
      const seconds = Math.round((Date.now() - this.#drawnAt) / 1000);
      const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
      this.#age.textContent = `What you see is ${age} old.`;
    };
    tick();
    this.#clock = setInterval(tick, 1000);
  }
}
