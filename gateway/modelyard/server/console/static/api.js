// The gateway's public API, and the key that opens it.

import { stringify } from "./exact_json.js";

const KEY = "modelyard-key";
export const CHAT = "v1/chat/completions";

const keptKey = () => sessionStorage.getItem(KEY);
export const hasKey = () => keptKey() !== null;
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

class ApiError extends Error {
  /** `retryAfter` is in seconds, and is 0 if the gateway named no wait. */
  constructor(error, response) {
    super(error.message ?? error); // Ollama's routes give a bare string
    this.code = error.code;
    this.status = response?.status;
    this.retryAfter = Number(response?.headers.get("Retry-After"));
  }
}

export const json = async (path, options) => (await send(path, options)).json();

/** `body` is a form, or a value to send as JSON. */
export const post = (path, body, signal) =>
  send(path, { method: "POST", body: body instanceof FormData ? body : stringify(body), signal });

/** The chunks of a streamed chat. A stream that stops short of `[DONE]` is an error. */
export async function* readChunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (;;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw new Error("The connection broke before the reply ended.");
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error);
      yield chunk;
    }
  }
}

/** If the key in use is refused, the window gets an `unauthorized` event, whoever asked. */
export async function send(path, { key = keptKey(), ...options } = {}) {
  const headers = options.body instanceof FormData ? {} : { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The gateway can't be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401 && key === keptKey()) dispatchEvent(new Event("unauthorized"));
  const body = await response.json().catch(() => null); // a proxy's refusal is seldom JSON
  throw new ApiError(body?.error ?? `The answer was HTTP ${response.status}.`, response);
}
