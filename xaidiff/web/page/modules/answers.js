// The classifier's answers, as bars.
import { make } from "./dom.js";
import * as words from "./words.js";

const MOST_LABELS = 8;
const MOST_CLASSES = 3;

/**
 * Returns a row for each of the likeliest answers, and for each label of the target.
 * A yes-or-no answer's bar grows from the middle: to the left for no, and to the right for yes.
 * @param {ModelEntry} model
 * @param {Probabilities} p
 * @param {string[]} target
 */
export function answerRows({ labels, several }, p, target) {
  const wanted = words.parse(target, labels);
  const ranked = labels.toSorted((a, b) => p[b] - p[a]);
  const likeliest = ranked.slice(0, several ? MOST_LABELS : MOST_CLASSES);
  /** @param {string} label */
  const isAsked = (label) => Object.hasOwn(wanted, label);
  const listed = (several ? labels : ranked).filter((l) => likeliest.includes(l) || isAsked(l));

  return listed.map((label) => {
    const text = several ? words.answers([label], p) : label;
    const confidence = several ? Math.max(p[label], 1 - p[label]) : p[label];
    const ends = [several ? 0.5 : 0, p[label]];
    const style = `--from: ${Math.min(...ends)}; --to: ${Math.max(...ends)}`;
    const isGiven = several ? p[label] > 0.5 : label === ranked[0];
    const state = isAsked(label) && (isGiven === wanted[label] ? "target" : "original");
    return make(
      "div.xd-says",
      { "data-label": state },
      make("span", { title: text }, text),
      " ",
      make("span.xd-span", { style }),
      make("span", {}, words.percent(confidence)),
    );
  });
}
