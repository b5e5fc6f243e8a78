// Shows two classifiers side by side on the same picture, to reveal that one relies on a shortcut:
// a spurious cue, such as the background.
//
// Each gets its own counterfactual: an edit of the picture that changes its answer. Beside the
// counterfactual stands its evidence map, which shows how much each pixel's change added to the
// log-odds of the new answer. A sentence then says whether most of the evidence lies on the subject
// or at the picture's edge.
//
// `page.js` calls `mountComparison` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `request` holds the visitor's choices, `run` collects the
// results as they arrive, and `isWorking` is true while they are computed. The first classifier's
// result is `shown`. The second's are in `run.comparisons`, by λ (`lam`), a setting that runs from
// 0 (stay close to the picture) to 1 (convince the classifier). A `Frame` is one such result, with
// measurements in `record` and URLs in `pictures`. The target is the answers that the visitor
// wants. A step of the page's guided tour (`step`) may ask the visitor to guess which classifier
// uses the shortcut, and then both are anonymous.

// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed.
import { capitalised, fill, make, one } from "./dom.js";
import { Picture } from "./picture.js";
// The page's wording. `parse` turns texts such as "smiling=yes" into {smiling: true}. `says` gives
// the classifier's answer for an image.
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

export const ANONYMOUS = ["Classifier A", "Classifier B"]; // their names would give the guess away

/**
 * Returns the end of a sentence about what a classifier relies on.
 * @param {Frame} frame
 */
function finding({ record, pictures }) {
  const { rim = 0 } = pictures.counterfactual; // the share of the evidence at the picture's edge
  /** @param {number} part */
  const share = (part) => `${Math.round(100 * part)}% of its evidence`;
  // `valid` means that the edit gets the target. With a `mask`, only a region could change.
  if (!record.counterfactual.valid) return "has not changed its mind.";
  if (record.mask) return "changes its mind within the allowed region, but may rely on more.";
  if (rim > 0.5) return `relies on the background: ${share(rim)} lies at the picture's edge.`;
  return `relies on the subject: ${share(1 - rim)} lies away from the edge.`;
}

/**
 * Returns one classifier's half of the comparison, or a placeholder until its result arrives.
 * @param {string} name
 * @param {Frame | undefined} frame
 * @param {Target} asked The visitor's target. A classifier that already gives those answers is
 *   asked for the opposite ones.
 */
function side(name, frame, asked) {
  if (!frame) {
    const blank = () => make("figure", {}, make("div.xd-picture"), make("figcaption", {}, "…"));
    return make("div.xd-side", {}, make("p", {}, make("b", {}, name)), blank(), blank());
  }
  const { record, pictures } = frame;
  const isReversed = Object.entries(record.settings.target).some(
    ([label, isWanted]) => asked[label] !== isWanted,
  );
  const remark = isReversed ? " already, so it is asked for the opposite. It" : ", and";
  const text = ` says “${words.says(record, record.original)}”${remark} ${finding(frame)}`;
  const { original, counterfactual } = pictures;
  const picture = new Picture().show(original, counterfactual, `The counterfactual for ${name}`);
  const map = make("img.xd-map", { src: counterfactual.evidence, alt: `The evidence for ${name}` });
  const answer = words.says(record, record.counterfactual);
  return make(
    "div.xd-side",
    {},
    make("p.xd-finding", {}, make("b", {}, name), text),
    make("figure", {}, picture, make("figcaption", {}, `Now it says “${answer}”`)),
    make("figure", {}, map, make("figcaption", {}, "Its evidence, in red")),
  );
}

/**
 * Keeps the comparison up to date, and hides it unless the visitor has asked for it.
 * @param {Session} session
 */
export function mountComparison(session) {
  const box = one("#xd-comparison");
  session.subscribe(() => {
    const { model, request, run, shown, step } = session;
    const other = shown ? run?.comparisons.get(shown.lam) : undefined;
    // A `choice` above 0 means that the visitor has picked an alternative edit.
    const isAlternative = Boolean(shown?.choice); // only the main counterfactual is compared
    const hasContent = Boolean(other) || session.isWorking;
    box.hidden = !request.compare || isAlternative || !hasContent;
    // `model` describes the first classifier, and `model.beside` is the second one's title.
    const titles = [model.title, model.beside ?? ""].map(capitalised);
    const names = step?.guess ? ANONYMOUS : titles;
    const asked = words.parse(request.target, model.labels);
    fill(box, [box.hidden, shown?.frame, other, ...names], () => {
      if (box.hidden) return [];
      return [side(names[0], shown?.frame, asked), side(names[1], other, asked)];
    });
  });
}
