// Names and describes the classifiers that a visitor of xaidiff's web page makes by typing labels.
//
// Such a model's name holds its labels as JSON, as in `labels:["a cat","a dog"]`. So the request,
// the page's URL and the server need nothing but the name. The `offer` comes from the server, and
// has the name's prefix and all that these models have in common.

/**
 * Returns the name of the model that has these labels.
 * @param {TypedLabelsOffer} offer
 * @param {string[]} labels
 */
export const nameFor = (offer, labels) => offer.prefix + JSON.stringify(labels);

/**
 * Returns whether a model's name stands for typed labels.
 * @param {TypedLabelsOffer} offer
 * @param {string} name
 */
export const isTyped = (offer, name) => name.startsWith(offer.prefix);

/**
 * Returns the model that a name stands for, or undefined if the name holds no labels. The name may
 * come from a link. The server checks the labels against its limits.
 * @param {TypedLabelsOffer} offer
 * @param {string} name
 * @returns {ModelEntry | undefined}
 */
export function typedModel(offer, name) {
  if (!isTyped(offer, name)) return undefined;
  let labels;
  try {
    labels = JSON.parse(name.slice(offer.prefix.length));
  } catch {
    return undefined;
  }
  if (!Array.isArray(labels) || labels.some((label) => typeof label !== "string")) return undefined;
  return { ...offer.model, name, labels, title: labels.join(" / ") };
}
