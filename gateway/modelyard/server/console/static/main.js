import { byId } from "./dom.js";
import { askForKeys } from "./key_dialog.js";
import { KeysPage } from "./keys_page.js";
import { PlaygroundPage } from "./playground_page.js";
import { RequestPage } from "./request_page.js";
import { RequestsPage } from "./requests_page.js";
import { StatusPage } from "./status_page.js";
import { UsagePage } from "./usage_page.js";

const pages = {
  playground: new PlaygroundPage(),
  requests: new RequestsPage(),
  request: new RequestPage(replay),
  usage: new UsagePage(),
  keys: new KeysPage(),
  status: new StatusPage(),
};

/** The address is `#NAME`, or `#requests/ID` for one request. */
function showPage() {
  const [named, id] = location.hash.slice(1).split("/");
  const links = [...document.querySelectorAll("nav a")];
  const link = links.find(({ hash }) => hash === `#${named}`) ?? links[0];
  const current = named === "requests" && id ? "request" : link.hash.slice(1);
  for (const name of Object.keys(pages)) byId(`${name}-page`).hidden = name !== current;
  for (const each of links) each.ariaCurrent = each === link ? "page" : null;
  document.title = `${link.textContent} · Modelyard`;
  byId(`${current}-page`).focus(); // The keys scroll only what has the focus.
  pages[current].show(id);
}

function replay(path, body) {
  history.pushState(null, "", "#playground");
  showPage();
  pages.playground.replay(path, body);
}

function showException(error) {
  byId("exception-text").textContent = `The console failed: ${error}`;
  byId("exception").hidden = false;
}

addEventListener("error", ({ error }) => error && showException(error));
addEventListener("unhandledrejection", ({ reason }) => showException(reason));
byId("dismiss-exception").onclick = () => (byId("exception").hidden = true);
byId("unstarted").remove();
askForKeys(showPage);
addEventListener("hashchange", showPage);
showPage();
