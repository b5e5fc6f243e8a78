// Validity against closeness, for each λ, the alternatives and the adversarial example.
import { svg } from "./dom.js";
import * as words from "./words.js";

const VALIDITIES = [0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999];
const TICK_STEPS = [0.2, 0.5, 1, 2, 5, 10, 20, 50, 100];
const AREA = { left: 76, right: 500, top: 14, bottom: 214 };
// The legend stands below the plot, where no label can cover another.
const MARKS = {
  sweep: { shape: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", title: "each λ" },
  other: { shape: "M0 -6L6 0L0 6L-6 0z", title: "alternatives" },
  attack: { shape: "M-5 -5L5 5M5 -5L-5 5", title: "adversarial" },
};

/** @param {number} p */
const logit = (p) => Math.log(p / (1 - p));

/** Validity is drawn as log-odds, since most of a sweep lies above 99%. @param {number} p */
function yOf(p) {
  const [low, high] = [VALIDITIES[0], VALIDITIES[VALIDITIES.length - 1]].map(logit);
  const share = (Math.min(high, Math.max(low, logit(p))) - low) / (high - low);
  return AREA.bottom - share * (AREA.bottom - AREA.top);
}

/** @param {string} content @param {number} x @param {number} y */
const text = (content, x, y, anchor = "middle") =>
  svg("text", { x, y, "text-anchor": anchor }, content);

/** @param {keyof typeof MARKS} kind @param {number[]} at @param {string} title */
const mark = (kind, at, title) =>
  svg(
    `path.xd-${kind}`,
    { d: MARKS[kind].shape, transform: `translate(${at})` },
    svg("title", {}, title),
  );

/** @param {ResultRecord} record */
function validityAxis({ multilabel, original, settings }) {
  const isOneLabel = Object.keys(settings.target).length === 1;
  // A mean over labels need not cross the boundary at exactly 50%, nor one class among many.
  const isExact = isOneLabel && (multilabel || Object.keys(original.probabilities).length === 2);
  const lines = VALIDITIES.flatMap((p) => {
    const ends = { x1: AREA.left, x2: AREA.right, y1: yOf(p), y2: yOf(p) };
    const line = svg(p === 0.5 ? "line.xd-boundary" : "line.xd-grid", ends);
    return [line, text(`${+(100 * p).toFixed(2)}%`, AREA.left - 8, yOf(p) + 4, "end")];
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

/** @param {Frame[]} frames @param {Frame[]} alternatives */
export function plot(frames, alternatives) {
  const [{ record: first }] = frames;
  const sweep = frames.map(({ record }) => record.counterfactual);
  const others = alternatives.map(({ record }) => record.counterfactual);
  const attacks = first.why?.adversarial?.found_by ? [first.adversarial] : [];

  const furthest = Math.max(1, ...[...sweep, ...others, ...attacks].map((e) => e.closeness));
  const step = TICK_STEPS.find((each) => 5 * each >= furthest) ?? 100;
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
  const [{ unit }] = words.measures(first, first.original);
  /** @type {(keyof typeof MARKS)[]} */
  const kinds = ["sweep"];
  if (others.length) kinds.push("other");
  if (attacks.length) kinds.push("attack");
  return svg(
    "svg.xd-plot",
    { viewBox: "0 0 520 288", role: "img", "aria-label": "Validity against closeness for each λ" },
    validityAxis(first),
    Array.from({ length: ticks + 1 }, (_, n) =>
      text(`${+(n * step).toFixed(1)}`, xOf(n * step), 232),
    ),
    text(`Closeness in ${unit} (lower is closer)`, (AREA.left + AREA.right) / 2, 251),
    svg("polyline", { points: sweep.map(at).join(" ") }),
    others.map((example, index) => mark("other", at(example), `Alternative ${index + 1}`)),
    attacks.map((example) => mark("attack", at(example), "Adversarial")),
    dots,
    legend(kinds),
  );
}
