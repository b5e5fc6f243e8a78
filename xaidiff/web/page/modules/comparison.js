// Two classifiers side by side: each one's counterfactual, its evidence, and what that shows.
import { capitalised, fill, make, one } from "./dom.js";
import { Picture } from "./picture.js";
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

export const ANONYMOUS = ["Classifier A", "Classifier B"]; // their names would give the guess away

/** @param {Frame} frame */
function finding({ record, pictures }) {
  const { rim = 0 } = pictures.counterfactual;
  /** @param {number} part */
  const share = (part) => `${Math.round(100 * part)}% of its evidence`;
  if (!record.counterfactual.valid) return "has not changed its mind.";
  if (record.mask) return "changes its mind within the allowed region, but may rely on more.";
  if (rim > 0.5) return `relies on the background: ${share(rim)} lies at the picture's edge.`;
  return `relies on the subject: ${share(1 - rim)} lies away from the edge.`;
}

/**
 * @param {string} name
 * @param {Frame | undefined} frame
 * @param {Target} asked The visitor's target. A classifier that meets it gets the opposite one.
 */
function side(name, frame, asked) {
  if (!frame) {
    const blank = () => make("figure", {}, make("div.xd-picture"), make("figcaption", {}, "…"));
    return make("div.xd-side", {}, make("p", {}, make("b", {}, name)), blank(), blank());
  }
  const { record, pictures } = frame;
  const isReversed = Object.entries(record.settings.target).some(([l, on]) => asked[l] !== on);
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

/** @param {Session} session */
export function mountComparison(session) {
  const box = one("#xd-comparison");
  session.subscribe(() => {
    const { model, request, run, shown, step } = session;
    const other = shown ? run?.comparisons.get(shown.lam) : undefined;
    box.hidden = !request.compare || Boolean(shown?.choice) || !(other || session.isWorking);
    const names = step?.guess ? ANONYMOUS : [model.title, model.beside ?? ""].map(capitalised);
    const asked = words.parse(request.target, model.labels);
    fill(box, [box.hidden, shown?.frame, other, ...names], () => {
      return !box.hidden && [side(names[0], shown?.frame, asked), side(names[1], other, asked)];
    });
  });
}
