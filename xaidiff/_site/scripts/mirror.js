// The live mirror: one pass of the editor for each target, on a crop that follows the face.
import { C, fail, tryGpu } from "./runtime.js";
import { candidates, centralFace, closeWindow, cropFor } from "./faces.js";
import { centreBox, centreSquare, inputOf } from "./framing.js";
import { probabilities } from "./meter.js";
import { askedSigns, drawn, firm, styleOf } from "./methods.js";
import { derivedSeed } from "./noise.js";
import { clamp, lerp, resized, toImage } from "./pixels.js";
import { pruner } from "./pruning.js";
import { apart, length, upright } from "./region.js";
import { goalOf } from "./search.js";

const STILL = 0.015, FOLLOWING = 8; // the crop ignores so much of its side, and follows the rest so fast
const WEIGHED = 60; // frames between two weighings of the edit's parts
const NEAR_LEVELS = 2; // the whole picture and its halves

// A quick, bilinear cut. A worker's canvas would keep every frame that it has drawn.
function view({ data, width, height }, { corner, right, down }, [rows, columns]) {
  const result = new ImageData(columns, rows), out = result.data.fill(255);
  for (let i = 0; i < rows * columns; i++) {
    const u = ((i % columns) + 0.5) / columns, v = (Math.floor(i / columns) + 0.5) / rows;
    const x = clamp(corner[0] + u * right[0] + v * down[0] - 0.5, 0, width - 1.001), across = x - (x | 0);
    const y = clamp(corner[1] + u * right[1] + v * down[1] - 0.5, 0, height - 1.001);
    for (let c = 0, at = 4 * ((y | 0) * width + (x | 0)); c < 3; c++, at++) {
      const upper = data[at] + across * (data[at + 4] - data[at]), below = at + 4 * width;
      out[4 * i + c] = upper + (y - (y | 0)) * (data[below] + across * (data[below + 4] - data[below]) - upper);
    }
  }
  return result;
}

export class Mirror {
  #count = 0;

  constructor(model) {
    this.model = model;
  }

  async #follow(photo) {
    const graph = this.model.graphs.detect, { SIZE } = C.blazeface;
    const known = this.face ?? (await candidates(graph, photo, NEAR_LEVELS)).sort((a, b) => length(b.right) - length(a.right))[0];
    const window = known && closeWindow(known), seen = known && (await centralFace(graph, view(photo, window, [SIZE, SIZE])));
    if (!seen || (!this.face && seen.score < C.faces.CONFIRMED)) return null;
    const found = cropFor(seen.landmarks, window), moved = Math.max(apart(found.corner, known.corner), apart(found.right, known.right));
    const share = this.face ? clamp(FOLLOWING * (moved / length(known.right) - STILL), 0, 1) : 1;
    return Object.fromEntries(Object.keys(found).map((key) => [key, lerp(known[key], found[key], share)]));
  }

  // The levels are those of `editorPath`, whose rounds are spread over the frames.
  async #edited(x, margins, { target, lam, seed, hold }) {
    const { model } = this, { DEFAULT_LAM, LOWEST_LEVEL, TOP_LEVEL, STEPS, FADE } = C.editing;
    const goal = goalOf(model, target), key = JSON.stringify([target, seed, hold]);
    if (this.plan?.key !== key) this.plan = { key, style: styleOf(model, derivedSeed(seed, 0)), level: 1, age: WEIGHED };
    const { plan } = this, asked = askedSigns(model, goal, margins) ?? fail("The editor has not learned this target.");
    if (goal.met(margins)) return x;
    const problem = { x, goal, held: goal.others(margins).map((side) => side * hold) };
    const draw = (level) => drawn(model, problem, plan.style, asked, asked.map(() => level));
    if (plan.age++ >= WEIGHED || plan.asked !== `${asked}`) {
      const draft = await draw(plan.level), prune = await pruner(model, problem, draft);
      const isShort = goal.weakest(await model.margins(await prune(draft, x))) < firm(model, goal) && plan.level < TOP_LEVEL;
      Object.assign(plan, { prune, asked: `${asked}`, age: isShort ? WEIGHED : 0, level: plan.level + STEPS[0] * isShort });
    }
    const share = lam / DEFAULT_LAM, top = Math.max(plan.level + STEPS[0], TOP_LEVEL);
    const further = Math.max(0, (lam - DEFAULT_LAM) / (1 - DEFAULT_LAM));
    const [level] = share < 1 ? lerp([LOWEST_LEVEL], [plan.level], share) : lerp([plan.level], [top], further);
    return plan.prune(lerp(x, await draw(level), Math.min(1, share / FADE) + C.editing.BOLDER * further), x);
  }

  // An edit that won when it was weighed can fall short once the face has moved.
  #review(margins, { target, lam }) {
    const { plan } = this, { DEFAULT_LAM, TOP_LEVEL, STEPS } = C.editing;
    if (lam < DEFAULT_LAM || plan.level >= TOP_LEVEL || goalOf(this.model, target).met(margins)) return;
    Object.assign(plan, { level: plan.level + STEPS[0], age: WEIGHED });
  }

  // One frame looks for the face, and the next asks the classifier.
  async frame(photo, request) {
    const { model } = this, { graphs, framing, size, columns } = model, isLooking = graphs.detect && this.#count++ % 2 === 0;
    if (isLooking) this.face = await this.#follow(photo);
    const region = graphs.detect ? (this.face ?? centreSquare(photo)) : upright(centreBox(photo, framing));
    const before = view(photo, region, model.large), isLost = Boolean(graphs.detect && !this.face);
    const x = inputOf(model, resized(before, size[1], size[0], "bilinear"));
    if (!isLooking || !this.answers) this.margins = await model.margins(x);
    const z = isLost || !request.target.length || !request.lam ? x : await this.#edited(x, this.margins, request);
    if (!isLooking || !this.answers) {
      const margins = await model.margins(z);
      this.answers = [this.margins, margins].map((each) => probabilities(model, each));
      if (z !== x) this.#review(margins, request);
    }
    // If WebGPU fails, WebAssembly simply goes on.
    this.gpu ??= tryGpu(graphs.edit, [x, columns.map((_, index) => Number(!index)), columns.map(() => 1), ...styleOf(model, 0)]).catch(() => {});
    const after = z === x ? before : toImage(await model.run("rough", inputOf(model, before), x, z), model.large);
    return { images: [before, after], answers: this.answers, isLost };
  }
}
