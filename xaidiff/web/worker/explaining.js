// The messages of one explanation, in the order that `app/jobs.py` sends them on a server.
import * as words from "./words.js";
import { Board } from "./board.js";
import { config } from "./constants.js";
import { fail } from "./errors.js";
import { frame, inputOf } from "./framing.js";
import { Goal, goalOf } from "./goal.js";
import { evidenceMap, saliency } from "./maps.js";
import { address, maskImage, toImage, toTensor } from "./pixels.js";
import { framedFor, maskFor, modelOf, site } from "./requests.js";
import { resized } from "./resizing.js";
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
 * Resolves to the search of the classifier `request.beside`, on the same view at its own size.
 * Its goal is the opposite of what it says now about the target's labels.
 * @param {Search} search
 * @param {AbortSignal} signal
 */
async function searchBeside({ model, framed, request, problem }, signal) {
  const other = modelOf(request.beside, signal);
  const sharp = toImage(framed.large, model.large);
  const isSameSize = `${other.size}` === `${model.size}`;
  const view = await frame(other, isSameSize ? framed.image : sharp, false, 0);
  view.large = inputOf(other, resized(sharp, other.large));

  const wanted = words.parse(request.target, model.labels);
  const margins = await other.margins(view.x);
  const signs = other.labels.map((label, index) => {
    if (!Object.hasOwn(wanted, label)) return 0;
    return margins[index] > 0 ? -1 : 1;
  });

  let mask = null;
  if (problem.mask) {
    const image = resized(maskImage(problem.mask, model.size), other.size, "bilinear");
    mask = toTensor(image, 1).map((value) => Number(value > 0));
  }
  return Search.of(other, view, new Goal(signs, true), request, mask, framed);
}

/**
 * Resolves to the address of each saliency map, by its method's name.
 * @param {Search} search
 */
async function saliencyMaps({ model, meter, framed }) {
  /** @type {Record<string, string>} */
  const maps = {};
  for (const [name, values] of Object.entries(await saliency(model, meter.back, framed.x))) {
    maps[name] = await address(await evidenceMap(model, values, framed.x));
  }
  return maps;
}

/**
 * Sends a frame for each λ, then the saliency maps, and then the alternatives.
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
  const search = await Search.of(model, framed, goal, request, await maskFor(request));
  const board = new Board(search);
  const beside = request.compare ? new Board(await searchBeside(search, signal)) : null;

  /** @param {Kind} kind @param {Tensor} image */
  async function sendForming(kind, image) {
    const forming = { [kind]: await address(toImage(image, model.size)) };
    send({ status: `${site.words.kinds[kind].title}…`, forming });
  }

  await sendForming("original", framed.x);
  slide(request.lam);
  const left = new Set(site.lams);
  while (left.size) {
    const isFirst = left.size === site.lams.length;
    const [lam] = [...left].sort((a, b) => Math.abs(a - sliderLam) - Math.abs(b - sliderLam));
    const result = await board.frame(lam, isFirst ? { onForming: sendForming } : {});
    left.delete(lam);
    send({
      frame: result,
      status: left.size ? "Filling in the other λ…" : "Finishing…",
      fraction: 1 - (left.size + 1) / (site.lams.length + 1),
    });
    if (beside) send({ comparison: await beside.frame(lam) });
    // The visitor has a result to look at, so the rest can wait for a drag.
    model.isInBackground = true;
    if (beside) beside.model.isInBackground = true;
  }

  send({ maps: await saliencyMaps(search) });
  for (const alternative of await search.alternatives(config.general.default_lam)) {
    send({ alternative: await board.frame(config.general.default_lam, { alternative }) });
  }
  send({ done: true });
}
