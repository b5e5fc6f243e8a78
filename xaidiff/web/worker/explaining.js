// Runs one explanation in a Web Worker, and sends the page its messages in the order that
// `xaidiff/app/jobs.py` does on a server. `worker.js` calls it.
//
// An explanation edits a photo until the classifier gives it the target labels: those that the
// visitor wants. The page has a slider for λ (`lam`), from 0 (stay close to the photo) to 1
// (convince the classifier), and gets a result for each of its positions. The messages are:
//
// 1. `forming`: pictures of an edit that is still being computed.
// 2. `frame`: the result for one λ, the nearest to the slider first. If `request.compare` is set,
//    each frame is followed by a `comparison`: the result at that λ for a second classifier.
// 3. `maps`: saliency maps of the original photo.
// 4. `alternative`: each other edit that also reaches the target.
// 5. `done`.
//
// `request` holds the page's settings. A "model" is a classifier with the ONNX graphs that explain
// it. `framed` is the photo as cropped for the classifier: `image` and the tensor `x` have the
// classifier's size, and `large` is the same crop at the larger size that the page shows. A
// `Goal` is the target as a wanted answer for each label. A `Search` finds the edits. Its `problem`
// holds the inputs of the editing algorithm, such as the goal and the mask, and its `scorer`
// measures images. A `ResultBuilder` collects the edits' measurements and makes their pictures.
// `site` describes the static web page: its models, its texts (`words`) and its slider's positions
// (`lams`).
import * as words from "./words.js";
import { ResultBuilder } from "./result_builder.js";
import { config } from "./config.js";
import { fail } from "./errors.js";
import { framePhoto, toModelInput } from "./framing.js";
import { Goal, goalOf } from "./goal.js";
import { evidenceMap, saliency } from "./heat_maps.js";
import { maxBy } from "./numbers.js";
import { toDataUrl, maskImage, toImage, toTensor } from "./pixels.js";
import { framedFor, maskFor, modelOf, site } from "./requests.js";
import { resizeImage } from "./resizing.js";
import { Search } from "./search.js";

let sliderLam = 0;

/**
 * Says where the page's slider is. The λ that is nearest to it is worked out next.
 * @param {number} lam
 */
export function slide(lam) {
  sliderLam = lam;
}

/**
 * Resolves to the search for the second classifier, which `request.beside` names. That classifier
 * gets the same crop of the photo, at its own input size. Its goal is to flip its own present
 * answer for each label that the target names.
 * @param {Search} search
 * @param {AbortSignal} signal
 */
async function searchBeside({ model, framed, request, problem }, signal) {
  const other = modelOf(request.beside, signal);
  const sharp = toImage(framed.large, model.largeSize);
  const isSameSize = `${other.size}` === `${model.size}`;
  // The crop is only resized: no face is looked for in it again.
  const view = await framePhoto(other, isSameSize ? framed.image : sharp, false, 0);
  view.large = toModelInput(other, resizeImage(sharp, other.largeSize));

  // The target as true or false for each label that it names.
  const wanted = words.parse(request.target, model.labels);
  const logOdds = await other.logOdds(view.x);
  // +1 asks for a yes, -1 for a no, and 0 leaves the label out of the goal.
  const signs = other.labels.map((label, index) => {
    if (!Object.hasOwn(wanted, label)) return 0;
    return logOdds[index] > 0 ? -1 : 1;
  });

  // The visitor's mask is 1 where a pixel may change. It is resized for the second classifier.
  let mask = null;
  if (problem.mask) {
    const image = resizeImage(maskImage(problem.mask, model.size), other.size, "bilinear");
    mask = toTensor(image, 1).map((value) => Number(value > 0));
  }
  // `true` says that the labels are independent yes-or-no answers.
  return Search.of(other, view, new Goal(signs, true), request, mask, framed);
}

/**
 * Resolves to the saliency maps as data URLs, by the name of their method. They explain the labels
 * that the classifier gives the unedited photo (`scorer.originalGoal`).
 * @param {Search} search
 */
async function saliencyMaps({ model, scorer, framed }) {
  /** @type {Record<string, string>} */
  const maps = {};
  const attributions = await saliency(model, scorer.originalGoal, framed.x);
  for (const [name, values] of Object.entries(attributions)) {
    // Draws the values in red and blue on the picture.
    const image = await evidenceMap(model, values, framed.x);
    maps[name] = await toDataUrl(image);
  }
  return maps;
}

/**
 * Explains the picture of a request, and calls `send` with each message.
 * @param {PageRequest} request
 * @param {AbortSignal} signal
 * @param {(message: object) => void} send
 */
export async function explain(request, signal, send) {
  if (!Number.isSafeInteger(request.seed) || request.seed < 0) {
    fail(`The seed must be a whole number from 0, not ${request.seed}.`);
  }
  const model = modelOf(request.model, signal);
  const framed = await framedFor(request);
  const goal = goalOf(model, request.target);
  const mask = await maskFor(request);
  const search = await Search.of(model, framed, goal, request, mask);
  const builder = new ResultBuilder(search);
  const beside = request.compare ? new ResultBuilder(await searchBeside(search, signal)) : null;

  /**
   * Shows a picture in progress. `kind` says which picture of the result it will become, such as
   * "counterfactual" (the realistic edit).
   * @param {Kind} kind
   * @param {Tensor} image
   */
  async function sendForming(kind, image) {
    const forming = { [kind]: await toDataUrl(toImage(image, model.size)) };
    send({ status: `${site.words.kinds[kind].title}…`, forming });
  }

  await sendForming("original", framed.x);
  slide(request.lam);
  const remaining = new Set(site.lams);
  while (remaining.size) {
    const isFirst = remaining.size === site.lams.length;
    const lam = maxBy([...remaining], (candidate) => -Math.abs(candidate - sliderLam));
    const result = await builder.resultAt(lam, isFirst ? { onForming: sendForming } : {});
    remaining.delete(lam);
    send({
      frame: result,
      status: remaining.size ? "Filling in the other λ…" : "Finishing…",
      fraction: 1 - (remaining.size + 1) / (site.lams.length + 1),
    });
    if (beside) send({ comparison: await beside.resultAt(lam) });
    // The visitor has a result to look at, so the remaining work now waits whenever the page asks
    // for something urgent.
    model.isInBackground = true;
    if (beside) beside.model.isInBackground = true;
  }

  send({ maps: await saliencyMaps(search) });
  const { default_lam } = config.general;
  for (const alternative of await search.alternatives(default_lam)) {
    send({ alternative: await builder.resultAt(default_lam, { alternative }) });
  }
  send({ done: true });
}
