// Which targets a picture can be given. A target is written as in a link: "smiling=yes", or a class.
import * as words from "./words.js";

/** @param {ModelEntry} model @param {string} value */
export const labelOf = (model, value) => Object.keys(words.parse([value], model.labels))[0];

/** @param {ModelEntry} model @param {string[]} values */
export const textOf = (model, values) =>
  words.describe(words.parse(values, model.labels), model.several);

/**
 * Returns the targets that a picture does not meet. The default is first, and then come
 * those nearest to the decision boundary.
 * @param {ModelEntry} model
 * @param {Probabilities} p
 */
export function lacking({ labels, several, firstLabel }, p) {
  if (!several) return labels.toSorted((a, b) => p[b] - p[a]).slice(1);
  /** @param {string} label */
  const rank = (label) => (label === firstLabel ? -1 : Math.abs(p[label] - 0.5));
  const ranked = labels.toSorted((a, b) => rank(a) - rank(b));
  return ranked.map((label) => `${label}=${p[label] > 0.5 ? "no" : "yes"}`);
}

/**
 * @param {ModelEntry} model
 * @param {string} value
 * @param {Probabilities} p
 */
export function isMet(model, value, p) {
  const [[label, isWanted]] = Object.entries(words.parse([value], model.labels));
  return isWanted === (model.several ? p[label] > 0.5 : words.topClass(p) === label);
}

/**
 * Returns why a target that is not on offer cannot be explained.
 * @param {ModelEntry} model
 * @param {string} value
 * @param {Probabilities} p
 */
export function refusal(model, value, p) {
  if (!model.labels.includes(labelOf(model, value))) return `This model does not know “${value}”.`;
  const text = textOf(model, [value]);
  if (isMet(model, value, p)) return `This picture meets “${text}” already.`;
  return `“${text}” is not on offer here.`;
}
