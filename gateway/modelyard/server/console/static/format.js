// Numbers, as people read them.

export const whole = (number) => number.toLocaleString("en");

/** As in "1.2M", where the exact figure would be noise. */
export const rounded = (number) =>
  number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

export const size = (bytes) =>
  bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`;

export const percent = (share) =>
  share > 0 && share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`;

export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export const describeModel = ({ kind, context_length }) =>
  dotted(kind, context_length && `${count(context_length, "token")} of context`);

/** What stands under a list that may be filtered. */
export const tally = (shown, all, noun) =>
  all ? `Showing ${whole(shown)} of ${count(all, noun)}.` : `There are no ${noun}s to show.`;
