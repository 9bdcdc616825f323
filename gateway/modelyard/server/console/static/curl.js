// A request as a shell command.

import { hasKey } from "./api.js";
import { h } from "./dom.js";
import { stringify } from "./exact_json.js";
import { copyButton, textBox } from "./widgets.js";

// JSON leaves these as they are, but a terminal may act on them or hide them.
const INVISIBLE = /[\u007f-\u009f\u200b-\u200f\u2028-\u202e\u2066-\u2069]/g;
// An open count, such as {200,}, would overflow the matcher's stack on a few megabytes.
const IMAGE_DATA = /(;base64,[\w+/]{24})[\w+/=]{200}[\w+/=]*/g;

/** `body` is as for `post`, and `about` says what to expect of the command. */
export function curlView(path, body, about) {
  const command = curl(path, body);
  const shown = textBox("Command", command.replace(IMAGE_DATA, "$1…"));
  const note = h("span", {}, hasKey() && "Set MODELYARD_API_KEY in your shell first.");
  const copy = copyButton("button", command, note, () => {
    shown.textContent = command;
    getSelection().selectAllChildren(shown);
  });
  return h("div", {}, about && h("p.hint.about", {}, about), h("p.caption", {}, note, copy), shown);
}

function curl(path, body) {
  const url = new URL(path, location.origin + location.pathname).href;
  const words = [
    `curl -gsS -w '\\n' ${quote(url)}`,
    hasKey() && '-H "Authorization: Bearer $MODELYARD_API_KEY"',
    ...(body instanceof FormData ? [...body].map(formField) : jsonBody(body)),
  ];
  return `${words.filter(Boolean).join(" \\\n  ")}\n`;
}

/**
 * The body is a quoted here-document: a shell expands nothing in it, no line of JSON can be its
 * terminator, and unlike an argument it can be as large as an image.
 */
function jsonBody(body) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const text = stringify(body).replace(INVISIBLE, escape);
  return ["-H 'Content-Type: application/json'", `--data-binary @- <<'JSON'\n${text}\nJSON`];
}

/** curl reads a comma or a semicolon in a file's name as its own syntax, unless it is quoted. */
function formField([name, value]) {
  if (!(value instanceof File)) return `--form-string ${quote(`${name}=${value}`)}`;
  return `-F ${quote(`${name}=@"${value.name.replace(/["\\]/g, "\\$&")}"`)}`;
}

const quote = (word) => `'${word.replace(/\p{Cc}/gu, "?").replaceAll("'", "'\\''")}'`;
