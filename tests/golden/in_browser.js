// The JavaScript's answers to the golden cases: one function for each group of `cases.json`.
// `in_python.py` has the same functions, and says what they return. This file is served at the root
// of a site, beside `runtime/` and `pictures/`.
import * as words from "./runtime/words.js";
import { useConfig } from "./runtime/config.js";
import { askedSigns } from "./runtime/editor.js";
import { describeChanges } from "./runtime/face_changes.js";
import { framePhoto } from "./runtime/framing.js";
import { Goal, goalOf } from "./runtime/goal.js";
import { decodeImage } from "./runtime/loading.js";
import { differenceMap, rimShare } from "./runtime/heat_maps.js";
import { closeness } from "./runtime/scorer.js";
import { derivedSeed, normals } from "./runtime/noise.js";
import { sum } from "./runtime/numbers.js";
import { lineSearch } from "./runtime/problem.js";
import { toLevel, quantise, toImage, toTensor } from "./runtime/pixels.js";
import { partsOf } from "./runtime/pruning.js";
import { cutRegion, squareRegion } from "./runtime/region.js";
import { verdictOnChange } from "./runtime/verdict.js";

const REFUSAL_LENGTH = 16;

let worker;
let lastCallId = 0;

/** Gives the site's description to the scripts in this page, and starts a worker with it. */
export function start(site) {
  useConfig(site.config);
  words.use(site.words);
  worker = new Worker("./runtime/worker.js", { type: "module" });
  worker.postMessage({ action: "start", value: site });
}

/** Resolves to the first frame of an explanation by the worker, and cancels the rest. */
function firstFrame(request) {
  const id = ++lastCallId;
  return new Promise((resolve, reject) => {
    worker.onerror = () => reject(new Error("The worker failed."));
    worker.onmessage = ({ data }) => {
      if (data.id !== id) return;
      if (data.error) reject(new Error(data.error));
      if (!data.message?.frame) return;
      worker.postMessage({ id });
      resolve(data.message.frame);
    };
    worker.postMessage({ id, action: "explain", value: request });
  });
}

async function fileOf(name) {
  const response = await fetch(`./pictures/${name}`);
  return new File([await response.blob()], name);
}

const readPicture = async (name, asStored = false) =>
  decodeImage(await fileOf(name), name, asStored);

function levelsOf({ data, width, height }) {
  return { size: [height, width], levels: [...data].filter((_, index) => index % 4 < 3) };
}

export function goals({ signs, multilabel, log_odds }) {
  const goal = new Goal(signs, multilabel);
  return {
    is_met: goal.isMet(log_odds),
    validity: goal.validity(log_odds),
    weakest: goal.weakest(log_odds),
    others: goal.otherAnswers(log_odds),
    from_prediction: goal.fromPrediction(log_odds).signs,
  };
}

export function targets({ texts, labels, multilabel }) {
  const { signs } = goalOf({ labels, multilabel }, texts);
  return { signs, text: words.describe(words.parse(texts, labels), multilabel) };
}

export function editor_requests({ signs, multilabel, log_odds, learned }) {
  return askedSigns(
    { editorLabels: learned },
    new Goal(signs, multilabel),
    Float32Array.from(log_odds),
  );
}

export function seeded_noise({ seed, stream, counts }) {
  const normal = normals(derivedSeed(seed, stream));
  const draws = counts.map((count) => normal(count));
  return draws.map((draw) => [...draw.slice(0, 2), ...draw.slice(-2)]);
}

export async function line_searches({ polynomial, lam }) {
  const valueAt = (x) => polynomial.reduce((value, coefficient) => value * x + coefficient);
  const model = { logOdds: async ([x]) => [valueAt(x)] };
  const problem = { x: [0], goal: new Goal([1], true) };
  const [share] = await lineSearch(model, problem, async (share) => [share], lam);
  return share;
}

export function pruning_parts({ rows }) {
  const change = Float32Array.from(rows.join(""), (digit) => digit / 9);
  return partsOf(change, rows[0].length).map((part) => part.toSorted((a, b) => a - b));
}

export function verdicts(given) {
  return verdictOnChange({
    survived: given.survived,
    fidelityRise: given.rise,
    meanChange: given.mean_change,
    largestChange: given.largest_change,
    isTooFar: given.is_too_far,
    isVisibleShape: given.is_visible_shape,
  });
}

export function rounding({ values }) {
  return Array.from(quantise(Float32Array.from(values)), toLevel);
}

export async function differences({ picture, change }) {
  const image = await readPicture(picture);
  const before = toTensor(image);
  const after = before.map((value, index) => value + (change[index] ?? 0) / 127.5);
  const { map, gain } = differenceMap({ size: [image.height, image.width] }, after, before);
  return { closeness: closeness(after, before), gain, map: levelsOf(map) };
}

export function rim_shares({ size }) {
  const values = Float32Array.from({ length: size[0] * size[1] }, (_, index) => Math.sin(index));
  return rimShare(values, size);
}

export function loading({ picture, as_stored }) {
  const causeOf = ({ message }) => message.split(`${picture} `)[1].slice(0, REFUSAL_LENGTH);
  return readPicture(picture, as_stored).then(levelsOf, causeOf);
}

export async function framing({ picture, options, channels, align }) {
  const { size } = options;
  const model = { framing: options, size, largeSize: size, channels, seesColour: channels === 3 };
  return framePhoto(model, await readPicture(picture), align, 0).then(
    ({ x }) => levelsOf(toImage(x, size)),
    ({ message }) => message,
  );
}

export async function cutting({ picture, centre, top_side, size }) {
  return levelsOf(cutRegion(await readPicture(picture), squareRegion(centre, top_side), size));
}

export function change_wording({ changes, holds_labels }) {
  return { sentence: describeChanges(changes, holds_labels), earnings: words.earnings(changes) };
}

export function result_wording({ settings, multilabel, found_by, example }) {
  const why = { counterfactual: { found_by } };
  const record = { settings, multilabel, original: example, counterfactual: example, why };
  const metrics = words.measures(record, example);
  return {
    says: words.says(record, example),
    remarks: words.remarks(record, "counterfactual"),
    metrics: metrics.map(({ title, value, unit }) => `${title} ${value} ${unit}`),
    caption: words.caption(record, false),
  };
}

export async function explanations({ picture, ...request }) {
  const upload = { photo: picture, file: await fileOf(picture), align: true, face: 0 };
  const { record, pictures } = await firstFrame({ ...request, ...upload, hold: true });
  const measured = {};
  for (const kind of ["original", "counterfactual", "affirmative", "adversarial"]) {
    const { probabilities, validity, closeness, fidelity, labelled_as, verdict } = record[kind];
    measured[kind] = {
      probabilities,
      validity,
      closeness,
      fidelity,
      labelled_as,
      verdict: verdict?.kind ?? null,
      found_by: record.why[kind].found_by ?? null,
    };
  }
  const evidence = pictures.counterfactual.values;
  const side = Math.sqrt(evidence.length);
  const rowSum = (_, row) => sum(evidence.subarray(row * side, (row + 1) * side));
  return { ...measured, evidence_by_row: Array.from({ length: side }, rowSum) };
}
