// Draws an SVG plot of the trade-off between changing a picture little and convincing an image
// classifier to give another answer. `tradeoff.js` puts it on xaidiff's web page.
//
// Each point is an edited picture. Its x is closeness, the distance from the original on the pixel
// scale 0..255. Its y is validity, the probability of the target, which is the answer that the
// visitor wants. There are three kinds of point:
// - the sweep: the counterfactual, a realistic edit, at each λ from 0 (stay close) to 1 (convince);
// - alternatives, which are other counterfactuals of the same picture;
// - the adversarial example, which reaches the target by noise alone.
//
// A `Frame` is the result for one λ (`lam`). Its `record` has the measurements (an `Example`) of
// each image, such as `record.counterfactual`. Coordinates are in the units of the SVG's view box,
// with y pointing down.

// `svg("tag.class", attributes, ...children)` creates an SVG element.
import { svg } from "./dom.js";
// The page's wording. `measures` formats an image's metrics.
import * as words from "./words.js";

// The grid lines of the y axis.
const VALIDITIES = [0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999];
// The x axis uses the smallest of these tick spacings that covers all points in `MOST_STEPS` steps.
const TICK_STEPS = [0.2, 0.5, 1, 2, 5, 10, 20, 50, 100];
const MOST_STEPS = 5;
const AREA = { left: 76, right: 500, top: 14, bottom: 214 };
// The legend stands below the plot, where no label can cover another.
const MARKS = {
  sweep: { shape: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", title: "each λ" },
  other: { shape: "M0 -6L6 0L0 6L-6 0z", title: "alternatives" },
  attack: { shape: "M-5 -5L5 5M5 -5L-5 5", title: "adversarial" },
};

/** @param {number} p */
const logit = (p) => Math.log(p / (1 - p));

/**
 * Returns the y of a validity. The scale is log-odds, since most of a sweep lies above 99%.
 * @param {number} p
 */
function yOf(p) {
  const [low, high] = [VALIDITIES[0], VALIDITIES[VALIDITIES.length - 1]].map(logit);
  const clamped = Math.min(high, Math.max(low, logit(p)));
  const share = (clamped - low) / (high - low);
  return AREA.bottom - share * (AREA.bottom - AREA.top);
}

/** @param {string} content @param {number} x @param {number} y */
const text = (content, x, y, anchor = "middle") =>
  svg("text", { x, y, "text-anchor": anchor }, content);

/**
 * Returns a marker at a point, with a tooltip.
 * @param {keyof typeof MARKS} kind
 * @param {number[]} at
 * @param {string} title
 */
const mark = (kind, at, title) =>
  svg(
    `path.xd-${kind}`,
    { d: MARKS[kind].shape, transform: `translate(${at})` },
    svg("title", {}, title),
  );

/**
 * Returns the grid lines, their labels, the axis's title and the label of the decision boundary.
 * @param {ResultRecord} record
 */
function validityAxis({ multilabel, original, settings }) {
  const isOneLabel = Object.keys(settings.target).length === 1;
  // The decision boundary is at exactly 50% only for one yes/no label (`multilabel`), or for one of
  // two classes. It need not be there for a mean over labels, or for one class among many.
  const isExact = isOneLabel && (multilabel || Object.keys(original.probabilities).length === 2);
  const lines = VALIDITIES.flatMap((p) => {
    const ends = { x1: AREA.left, x2: AREA.right, y1: yOf(p), y2: yOf(p) };
    const line = svg(p === 0.5 ? "line.xd-boundary" : "line.xd-grid", ends);
    const percent = Number((100 * p).toFixed(2));
    return [line, text(`${percent}%`, AREA.left - 8, yOf(p) + 4, "end")];
  });
  const title = text(isOneLabel ? "Validity" : "Validity, mean of the targets", -114, 14);
  title.setAttribute("transform", "rotate(-90)");
  const boundary = isExact ? "decision boundary" : "about the decision boundary";
  return [...lines, title, text(boundary, AREA.right, yOf(0.5) + 15, "end")];
}

/** @param {(keyof typeof MARKS)[]} kinds */
const legend = (kinds) =>
  kinds.flatMap((kind, index) => {
    const x = AREA.left + 10 + 140 * index;
    const { title } = MARKS[kind];
    return [mark(kind, [x, 274], title), text(title, x + 12, 278, "start")];
  });

/**
 * Returns the plot of a sweep, which has at least one result, and of its alternatives.
 * @param {Frame[]} frames
 * @param {Frame[]} alternatives
 */
export function plot(frames, alternatives) {
  const [{ record: first }] = frames;
  const sweep = frames.map(({ record }) => record.counterfactual);
  const others = alternatives.map(({ record }) => record.counterfactual);
  // `why.adversarial.found_by` names the algorithm that made the adversarial example. It is missing
  // if the classifier has no gradient, since such a classifier cannot be attacked.
  const attacks = first.why?.adversarial?.found_by ? [first.adversarial] : [];

  const examples = [...sweep, ...others, ...attacks];
  const furthest = Math.max(1, ...examples.map(({ closeness }) => closeness));
  const step = TICK_STEPS.find((size) => MOST_STEPS * size >= furthest) ?? 100;
  const ticks = Math.ceil(furthest / step);
  /** @param {number} closeness */
  const xOf = (closeness) => AREA.left + ((AREA.right - AREA.left) * closeness) / (ticks * step);
  /** @param {Example} example */
  const at = ({ closeness, validity }) => [xOf(closeness), yOf(validity)];

  const dots = frames.map(({ record: { settings, counterfactual } }) => {
    const [cx, cy] = at(counterfactual);
    const title = svg("title", {}, `λ = ${settings.lam}`);
    return svg("circle.xd-sweep", { "data-lam": settings.lam, cx, cy, r: 4.5 }, title);
  });
  const tickLabels = Array.from({ length: ticks + 1 }, (_, index) => {
    const closeness = index * step;
    return text(`${Number(closeness.toFixed(1))}`, xOf(closeness), 232);
  });
  const [{ unit }] = words.measures(first, first.original);
  /** @type {(keyof typeof MARKS)[]} */
  const kinds = ["sweep"];
  if (others.length) kinds.push("other");
  if (attacks.length) kinds.push("attack");
  return svg(
    "svg.xd-plot",
    { viewBox: "0 0 520 288", role: "img", "aria-label": "Validity against closeness for each λ" },
    validityAxis(first),
    tickLabels,
    text(`Closeness in ${unit} (lower is closer)`, (AREA.left + AREA.right) / 2, 251),
    svg("polyline", { points: sweep.map(at).join(" ") }),
    others.map((example, index) => mark("other", at(example), `Alternative ${index + 1}`)),
    attacks.map((example) => mark("attack", at(example), "Adversarial")),
    dots,
    legend(kinds),
  );
}
