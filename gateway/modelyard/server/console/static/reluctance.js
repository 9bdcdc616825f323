// Reluctance: the probability that the model gave to forbidden tokens which it preferred to the
// chosen one.
//
// The API gives the model's own probabilities, from before the schema's mask, but does not say
// which tokens the mask forbade. Greedy decoding does: it takes the likeliest token allowed, so
// every likelier one was forbidden. Once chance or a penalty has a say, that no longer follows.

/** Overrides whatever a model's defaults would put between its probabilities and its choice. */
export const UNBIASED = Object.freeze({
  presence_penalty: 0,
  frequency_penalty: 0,
  repeat_penalty: 1,
  logit_bias: {},
});

/** Whether the Schema setting was in force. A `response_format` from Other fields is a `Map`. */
export const hasSchema = (request) => Boolean(request.response_format?.json_schema);

export const isKnowable = (request) => hasSchema(request) && request.temperature === 0;

export const probability = (token) => Math.exp(token.logprob ?? -Infinity);

export const likelier = (token) =>
  token.top_logprobs.filter((other) => other.logprob > token.logprob);

export const reluctance = (token) =>
  likelier(token).reduce((sum, other) => sum + probability(other), 0);

/** Where every listed alternative was likelier, unlisted ones may have been too. */
export const isLowerBound = (token) => likelier(token).length === token.top_logprobs.length;
