// Draws a classifier's probabilities for one picture as rows with bars. The page shows them for the
// chosen picture, in the live camera view, and while a face is edited by sliders.
//
// A `ModelEntry` describes a classifier. Its labels are either independent yes/no questions
// (`several` is true) or competing classes. The target is the answers that the visitor wants, as
// texts such as "smiling=yes". If the target names a row's label, the row is marked "target" once
// the classifier gives the wanted answer, and "original" until then. The style sheet colours the
// row by that mark.

// `make("tag.class", attributes, ...children)` creates an element.
import { make } from "./dom.js";
// The page's wording. `parse` turns texts such as "smiling=yes" into {smiling: true}. `answers`
// gives texts such as "smiling: no".
import * as words from "./words.js";

// How many of the likeliest answers get a row.
const MOST_LABELS = 8;
const MOST_CLASSES = 3;

/**
 * Returns a row for each of the likeliest answers, and for each label of the target.
 * A yes-or-no answer's bar grows from the middle: to the left for no, and to the right for yes.
 * @param {ModelEntry} model
 * @param {Probabilities} probabilities
 * @param {string[]} target
 */
export function answerRows({ labels, several }, probabilities, target) {
  const wanted = words.parse(target, labels);
  const ranked = labels.toSorted((a, b) => probabilities[b] - probabilities[a]);
  const likeliest = ranked.slice(0, several ? MOST_LABELS : MOST_CLASSES);
  /** @param {string} label */
  const isAsked = (label) => Object.hasOwn(wanted, label);
  const ordered = several ? labels : ranked;
  const listed = ordered.filter((label) => likeliest.includes(label) || isAsked(label));

  return listed.map((label) => {
    const text = several ? words.answers([label], probabilities) : label;
    const confidence = several
      ? Math.max(probabilities[label], 1 - probabilities[label])
      : probabilities[label];
    // The bar's two ends, from 0 to 1. The style sheet reads them as `--from` and `--to`.
    const ends = [several ? 0.5 : 0, probabilities[label]];
    const style = `--from: ${Math.min(...ends)}; --to: ${Math.max(...ends)}`;
    const isPredicted = several ? probabilities[label] > 0.5 : label === ranked[0];
    const mark = isPredicted === wanted[label] ? "target" : "original";
    return make(
      "div.xd-says",
      { "data-label": isAsked(label) ? mark : undefined },
      make("span", { title: text }, text),
      " ",
      make("span.xd-span", { style }),
      make("span", {}, words.percent(confidence)),
    );
  });
}
