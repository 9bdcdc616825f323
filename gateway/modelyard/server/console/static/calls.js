// The calls that have a form: each one's fields, its request, and the view of its result.

import { button, h } from "./dom.js";
import { parse } from "./exact_json.js";
import { count } from "./format.js";
import { asFields } from "./settings.js";
import { checkbox, checkField, field, hint, textBox } from "./widgets.js";

const SHOWN_VALUES = 8;

/** By the kind of model that takes them. */
export const CALLS = {
  embedding: {
    title: "Embed texts",
    about: "See how near each text is to the first, by the cosine of their vectors.",
    verb: "Embed",
    fields: () => [field("Texts, one on each line", required("textarea", "texts"))],
    request: (model, values) => ({
      path: "v1/embeddings",
      body: { model, input: lines(values.get("texts")) },
    }),
    show({ data }, { input }) {
      const rows = data.map(({ index, embedding }) => ({
        text: input[index],
        detail: abridge(embedding.map((value) => value.toFixed(3))).join(", "),
        score: cosine(data[0].embedding, embedding),
      }));
      const dimensions = count(data[0].embedding.length, "dimension");
      return scores(`Similarity to the first, in ${dimensions}`, rows);
    },
  },

  rerank: {
    title: "Rank documents",
    about: "See which documents answer a query best.",
    verb: "Rank",
    fields: () => [
      field("Query", required("input", "query")),
      field("Documents, one on each line", required("textarea", "documents")),
    ],
    request: (model, values) => ({
      path: "v1/rerank",
      body: { model, query: values.get("query"), documents: lines(values.get("documents")) },
    }),
    show({ results }, { documents }) {
      const rows = results.map((each) => ({
        text: documents[each.index],
        score: each.relevance_score,
      }));
      return scores("Relevance to the query", rows);
    },
  },

  transcription: {
    title: "Transcribe a recording",
    about: "Choose an audio or video file, or drop one here.",
    verb: "Transcribe",
    fields: () => [
      field("Recording", h("input", { name: "file", type: "file", required: true })),
      field("Language", h("input", { name: "language", placeholder: "detected, or a code: de" })),
      checkField("Translate to English", checkbox({ name: "english" })),
    ],
    request(model, values) {
      const path = `v1/audio/${values.has("english") ? "translations" : "transcriptions"}`;
      values.delete("english");
      if (!values.get("language")) values.delete("language");
      values.set("model", model);
      return { path, body: values };
    },
    show: ({ text }) =>
      text.trim() ? h("p.prose", { dir: "auto" }, text) : hint("No speech was heard."),
  },
};

/** A request in any protocol, whose JSON the user edits. `leave` is for the way out of its form. */
export const rawCall = (path, text, leave) => ({
  title: `POST ${path}`,
  about: "The request as it was captured, but not streamed. Edit it, and send it again.",
  verb: "Send",
  hasPrompt: true,
  exit: () => button("button.plain", "Close", leave),
  fields: () => [
    field("Body", h("textarea.code", { name: "body", value: text, spellcheck: false })),
  ],
  request: (_, values) => ({
    path: path.replace(/^\/+/, ""),
    body: asFields(parse(values.get("body"))),
  }),
  show(result) {
    const isVector = (value) => Array.isArray(value) && typeof value[0] === "number";
    const shorten = (_, value) => (isVector(value) ? abridge(value) : value);
    return textBox("JSON", JSON.stringify(result, shorten, 2));
  },
});

const required = (tag, name) => h(tag, { name, required: true });

const lines = (text) => text.split(/\r?\n/).filter((line) => line.trim());

const abridge = (values) =>
  values.length > SHOWN_VALUES ? [...values.slice(0, SHOWN_VALUES), "…"] : values;

function cosine(a, b) {
  const dot = (x, y) => x.reduce((sum, value, at) => sum + value * y[at], 0);
  return dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b)) || 0;
}

function scores(caption, rows) {
  const shown = rows.map(({ text, detail, score }) =>
    h(
      "tr",
      {},
      h("th", { scope: "row", dir: "auto" }, text, detail && h("code.hint", {}, detail)),
      h("td.gauge", {}, h("meter", { value: score, ariaHidden: "true" })),
      h("td.number", {}, score.toFixed(3)),
    ),
  );
  return h("table.scores", {}, h("caption.hint", {}, caption), h("tbody", {}, ...shown));
}
