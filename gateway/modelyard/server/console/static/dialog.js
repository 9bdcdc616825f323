import { button, h } from "./dom.js";
import { problem } from "./widgets.js";

/**
 * Show a form in a modal dialog, which leaves the page when it closes. With an `action`, its
 * button calls `submit`. If that succeeds, the dialog closes and `done` is given the result.
 * Otherwise the dialog shows why not.
 */
export function showDialog(title, content, { action, tone = "primary", submit, done } = {}) {
  const failure = problem();
  const confirm = action && h(`button.${tone}`, {}, action);
  const dismiss = button("button", action ? "Cancel" : "Done", () => dialog.close());

  async function onsubmit(event) {
    event.preventDefault();
    if (!confirm || confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    try {
      const result = await submit();
      dialog.close();
      done?.(result);
    } catch (error) {
      failure.textContent = error.message;
    }
    confirm.ariaDisabled = null;
  }

  const buttons = h("div.row", {}, dismiss, confirm);
  const form = h("form", { onsubmit }, h("h2", {}, title), ...content, failure, buttons);
  const dialog = h("dialog", { ariaLabel: title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
