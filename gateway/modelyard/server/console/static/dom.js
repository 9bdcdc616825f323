// Strings enter the page only as text nodes. The content security policy refuses any other way.

export const byId = (id) => document.getElementById(id);

/** A new element, as in `h("p.hint", { title: "Why" }, "Text")`. Empty children are left out. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

export const button = (selector, label, onclick) => h(selector, { type: "button", onclick }, label);

export const uniqueId = () => `id-${crypto.getRandomValues(new BigUint64Array(1))[0]}`;

/** Writing the same text again would drop a selection, and make an alert speak twice. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Give `parent` these children, but change only what differs, so that the rest keeps its focus,
 * selection and scroll. A button that differs is replaced whole, since its action may differ too.
 */
export function patch(parent, children) {
  const before = [...parent.childNodes];
  for (const [index, child] of children.entries()) {
    const old = before[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) continue;
    else if (haveSameTag(old, child) && !child.onclick) patch(old, [...child.childNodes]);
    else old.replaceWith(child);
  }
  for (const extra of before.slice(children.length)) extra.remove();
}

/** Whether two nodes are equal, apart from their children. */
const haveSameTag = (a, b) => a.cloneNode().isEqualNode(b.cloneNode());

export function announce(text) {
  byId("announcer").textContent = text;
}

/** Move through `items` by arrows, Home and End. `choose` is given the item to go to. */
export function onArrows(element, items, choose) {
  element.addEventListener("keydown", (event) => {
    const all = items();
    const at = all.findIndex((item) => item.ariaSelected === "true");
    const steps = { ArrowLeft: at - 1, ArrowUp: at - 1, ArrowRight: at + 1, ArrowDown: at + 1 };
    const to = { ...steps, Home: 0, End: all.length - 1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (all[to]) choose(all[to]);
  });
}

/** For a text area. An Enter that ends an input method's composition is not meant to send. */
export function onEnter(event, act) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  act();
}
