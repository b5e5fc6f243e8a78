// Fills the collapsible sections that say more about the explanation on show.
//
// An explanation has a counterfactual (an edit of the picture that changes the classifier's
// answer), an affirmative (an edit of the counterfactual that gets the original answer again) and
// an adversarial example (noise that changes the answer). The sections show:
// - evidence maps, which show how much each pixel's change added to the log-odds of the wanted
//   answer, and common saliency maps;
// - what changed in each image;
// - each image's verdict, on whether its answer survives small perturbations, in full sentences;
// - the picture as the classifier gets it (`Seen`), and its answers;
// - alternatives, which are other counterfactuals of the same picture, to choose from.
//
// `page.js` calls `mountDetails` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `run` collects the results as they arrive, `shown` is the
// displayed one, and `request.target` is the answers that the visitor wants.
//
// A result, or `Frame`, is one explanation. Each of its images has a `Kind`, such as "original" or
// "affirmative". By kind, its `record` has the measurements, and its `pictures` has the URLs:
// `image` at the classifier's size, and `enlarged` for display.

// `answerRows` draws the classifier's probabilities as bars.
import { answerRows } from "./answers.js";
// `verdictBadge` makes a verdict's coloured title, and `reasonOf` gives the text that explains it.
import { reasonOf, verdictBadge } from "./card.js";
import { MAIN_KINDS } from "./cards.js";
// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed.
import { fill, inputsIn, make, one } from "./dom.js";
// `wipe` makes a before-and-after slider of two pictures.
import { wipe } from "./wipe.js";
// The page's wording. `table` holds the titles and colours. `measures` formats an image's metrics.
// `remarks` says which algorithm made an image. A classifier may answer several yes/no questions,
// so it also names the answers that flipped without being asked for. `earnings` lists the changes
// to a face, such as a wider smile, each with the log-odds that it gained.
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

// Each map's key in the results, its title and its caption.
// "The present label" is the answer that the classifier gives for the original picture.
const SALIENCY_MAPS = [
  ["grad_cam", "Grad-CAM", "Where its last layers find the present label."],
  [
    "integrated_gradients",
    "Integrated gradients",
    "What each pixel adds to the present label, counted from plain grey.",
  ],
];
const NO_MAP = "This classifier gives no such map for this picture.";

/**
 * Returns a figure with a title and a caption.
 * @param {string} title
 * @param {import("./dom.js").Children} content
 * @param {string} text
 */
const tile = (title, content, text) =>
  make("figure.xd-tile", {}, make("h3", {}, title), content, make("figcaption", {}, text));

/** @param {string | undefined} src @param {string} alt */
const mapImage = (src, alt) => src && make("img.xd-map", { src, alt });

/** @param {Frame} frame */
function evidenceTiles({ pictures: { counterfactual, affirmative } }) {
  const forward = mapImage(counterfactual.evidence, "The evidence map of the counterfactual");
  const back = mapImage(affirmative.evidence, "The evidence map of the affirmative");
  return [
    tile("Evidence", forward, words.table.phrases.evidence),
    tile("Evidence, going back", back, "The same for the affirmative."),
  ];
}

/** @param {Record<string, string>} maps */
const saliencyTiles = (maps) =>
  SALIENCY_MAPS.map(([key, name, text]) =>
    tile(name, mapImage(maps[key], `${name} of the original`), maps[key] ? text : NO_MAP),
  );

/**
 * Returns a before-and-after slider, and a difference map for each edited image.
 * @param {Frame} frame
 */
function changeTiles({ pictures }) {
  const both = wipe(pictures.original.enlarged, pictures.counterfactual.enlarged);
  // `MAIN_KINDS` lists the original first, and then the three edited images.
  const differences = MAIN_KINDS.slice(1).map((kind) => {
    // `change` is the URL of the difference map, whose values are multiplied by `gain`.
    const { change: src, gain = 1 } = pictures[kind];
    const from = kind === "affirmative" ? "counterfactual" : "original";
    const amplified = gain > 1 ? `amplified ×${gain}` : "not amplified";
    const image = make("img", { src, alt: `Difference map of the ${kind}` });
    const text = `Change from the ${from}, ${amplified}. Grey is no change.`;
    return tile(words.table.kinds[kind].title, image, text);
  });
  return [tile("Before and after", both, "Drag: the original is on the left."), ...differences];
}

/**
 * Returns, for each edited image, its verdict and how it was found, in full sentences.
 * @param {Frame} frame
 */
function verdictTexts({ record, pictures }) {
  const kinds = /** @type {Kind[]} */ (Object.keys(pictures));
  return kinds.map((kind) => {
    const { verdict } = record[kind];
    if (!verdict) return null;
    // For a face, `changes` lists the named edits, such as a smile, and `summary` describes them.
    const { summary, changes } = record.why?.[kind] ?? {};
    const sentences = [reasonOf(verdict), ...words.remarks(record, kind)].join(" ");
    return make(
      "div.xd-account",
      { "data-kind": kind },
      make("h3", {}, words.table.kinds[kind].title, " ", verdictBadge(verdict)),
      make("p", {}, sentences),
      changes && make("p", {}, make("b", {}, summary), " ", words.earnings(changes)),
    );
  });
}

/**
 * Returns the whole picture, the classifier's input, and the classifier's answers. `model`
 * describes the classifier's labels.
 * @param {ModelEntry} model
 * @param {Seen} seen
 * @param {string[]} target
 */
function seenTiles(model, seen, target) {
  const [width, height] = seen.size;
  const photo = make("img.xd-map.xd-whole", { src: seen.photo, alt: "The chosen picture" });
  const input = make("img.xd-input", { src: seen.image, alt: "What the model sees" });
  const answers = make("div.xd-answers", {}, answerRows(model, seen.probabilities, target));
  return [
    tile("The whole picture", photo, ""),
    tile("What the classifier gets", input, `${width} × ${height} pixels.`),
    tile("What it says", answers, ""),
  ];
}

/**
 * Returns the radio button for a counterfactual. `value` is 0 for the main counterfactual, and n
 * for the nth alternative.
 * @param {Frame} frame
 * @param {number} value
 */
function choiceTile({ record, pictures }, value) {
  const name = value ? `Alternative ${value}` : "The first result";
  // The first metric, closeness, is the mean absolute difference from the original.
  const [closeness] = words.measures(record, record.counterfactual);
  const summary = record.why?.counterfactual?.summary ?? "";
  const input = make("input", { type: "radio", name: "choice", value, "aria-label": name });
  return make(
    "label.xd-tile.xd-choice",
    {},
    make("b", {}, input, name),
    make("img.xd-sharp", { src: pictures.counterfactual.enlarged, alt: "" }),
    make("img.xd-exact", { src: pictures.counterfactual.image, alt: "" }),
    make("small", {}, `${summary} ${closeness.title} ${closeness.value} ${closeness.unit}.`),
  );
}

/**
 * Lists the alternatives. Choosing one shows it on the whole page.
 * @param {Session} session
 */
function mountAlternatives(session) {
  const group = one("#xd-choices");
  group.addEventListener("change", ({ target }) => {
    const { value } = /** @type {HTMLInputElement} */ (target);
    // `slide` displays another of the results that have already been computed.
    if (session.shown) session.slide(session.shown.lam, Number(value));
  });
  session.subscribe(() => {
    // `isWorking` is true while results are still being computed. `run.frames` has the main result
    // for each λ (`lam`), the setting for how strong the edit is. `shown.choice` is the value of
    // the chosen radio button.
    const { run, shown, isWorking } = session;
    // Alternatives belong to one value of λ.
    const others = (shown && run?.alternativesAt(shown.lam)) ?? [];
    const first = shown && run?.frames.get(shown.lam);
    const frames = first && others.length ? [first, ...others] : [];
    fill(group, frames, () => frames.map(choiceTile));
    for (const input of inputsIn(group)) input.checked = Number(input.value) === shown?.choice;
    group.hidden = !frames.length;
    one("#xd-no-choices").hidden = frames.length > 0 || isWorking;
  });
}

/**
 * Keeps all these sections up to date.
 * @param {Session} session
 */
export function mountDetails(session) {
  mountAlternatives(session);
  session.subscribe(() => {
    const { model, request, seen } = session;
    const frame = session.shown?.frame;
    const maps = session.run?.maps;
    fill(one("#xd-evidence"), [frame], () => frame && evidenceTiles(frame));
    fill(one("#xd-maps"), [maps], () => maps && saliencyTiles(maps));
    fill(one("#xd-changes"), [frame], () => frame && changeTiles(frame));
    fill(one("#xd-accounts"), [frame], () => frame && verdictTexts(frame));
    fill(one("#xd-seen"), [seen, `${request.target}`], () => {
      return seen && seenTiles(model, seen, request.target);
    });
  });
}
