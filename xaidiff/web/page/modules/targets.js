// Works out which targets the web page can offer as choices for a picture, and says why any other
// target is refused. The page explains an image classifier by editing pictures.
//
// A target is an answer that the visitor wants the classifier to give once the picture is edited.
// It is written as text, as in the page's URL. `model` describes the classifier. If its labels are
// independent yes/no questions (`several` is true), a target looks like "smiling=yes". If they are
// competing classes, a target is a class's name. A picture meets a target if the classifier gives
// that answer already, and then there is nothing to explain.
//
// `probabilities` are the classifier's for the unedited picture, by label.

// The page's wording. `parse` turns texts such as "smiling=yes" into {smiling: true}. `describe`
// puts such an object into words.
import * as words from "./words.js";

/**
 * Returns a target's label, such as "smiling" for "smiling=yes".
 * @param {ModelEntry} model
 * @param {string} value
 */
export const labelOf = (model, value) => Object.keys(words.parse([value], model.labels))[0];

/**
 * Returns targets as the visitor reads them, such as "smiling: yes, blond: no".
 * @param {ModelEntry} model
 * @param {string[]} values
 */
export const textOf = (model, values) =>
  words.describe(words.parse(values, model.labels), model.several);

/**
 * Returns the targets that a picture does not meet, with the default first. Classes go by falling
 * probability. Among yes/no labels, `firstLabel` (the page's default label to change) comes first.
 * The rest follow by rising distance from the decision boundary.
 * @param {ModelEntry} model
 * @param {Probabilities} probabilities
 */
export function lacking({ labels, several, firstLabel }, probabilities) {
  if (!several) return labels.toSorted((a, b) => probabilities[b] - probabilities[a]).slice(1);
  /** @param {string} label */
  const rank = (label) => (label === firstLabel ? -1 : Math.abs(probabilities[label] - 0.5));
  const ranked = labels.toSorted((a, b) => rank(a) - rank(b));
  return ranked.map((label) => `${label}=${probabilities[label] > 0.5 ? "no" : "yes"}`);
}

/**
 * Returns whether the classifier gives this target's answer.
 * @param {ModelEntry} model
 * @param {string} value
 * @param {Probabilities} probabilities
 */
export function isMet(model, value, probabilities) {
  const [[label, isWanted]] = Object.entries(words.parse([value], model.labels));
  return (
    isWanted ===
    (model.several ? probabilities[label] > 0.5 : words.topClass(probabilities) === label)
  );
}

/**
 * Returns why a target that is not on offer cannot be explained.
 * @param {ModelEntry} model
 * @param {string} value
 * @param {Probabilities} probabilities
 */
export function refusal(model, value, probabilities) {
  if (!model.labels.includes(labelOf(model, value))) return `This model does not know “${value}”.`;
  const text = textOf(model, [value]);
  if (isMet(model, value, probabilities)) return `This picture meets “${text}” already.`;
  return `“${text}” is not on offer here.`;
}
