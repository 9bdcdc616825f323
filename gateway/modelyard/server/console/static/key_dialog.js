// The dialog that asks for a key. It opens by itself only when the gateway has refused a request.

import { forgetKey, hasKey, keepKey, send } from "./api.js";
import { byId } from "./dom.js";

const NO_LONGER_VALID =
  "The gateway no longer accepts your key. It has been revoked or rotated, or has expired.";

export function askForKeys(onAccepted) {
  const [dialog, field, problem] = ["key-dialog", "key", "key-problem"].map(byId);

  function open(title, why = "") {
    byId("change-key").hidden = false;
    byId("forget-key").hidden = !hasKey();
    if (dialog.open) return;
    byId("key-title").textContent = title;
    problem.textContent = why;
    dialog.showModal();
  }

  byId("key-form").onsubmit = async (event) => {
    event.preventDefault();
    const key = field.value.trim();
    try {
      await send("v1/models", { key });
    } catch (error) {
      problem.textContent = error.message;
      return field.select();
    }
    if (!dialog.open) return; // It was cancelled meanwhile.
    keepKey(key);
    dialog.close();
    onAccepted();
  };
  dialog.onclose = () => (field.value = "");
  byId("cancel-key").onclick = () => dialog.close();
  byId("forget-key").onclick = () => {
    forgetKey();
    location.reload();
  };
  byId("change-key").onclick = () => open(hasKey() ? "Use another key" : "Give a key");
  byId("change-key").hidden = !hasKey();
  addEventListener("unauthorized", () =>
    open("This gateway needs a key", hasKey() ? NO_LONGER_VALID : ""),
  );
}
