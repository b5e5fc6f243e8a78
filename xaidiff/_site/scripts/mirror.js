// The live mirror, on a crop that follows the face. It draws a face's features, or else makes one
// pass of the editor for each target.
import { C, fail, tryGpu } from "./runtime.js";
import { FaceMirror } from "./face_mirror.js";
import { candidates, centralFace, closeWindow, cropFor } from "./faces.js";
import { centreBox, centreSquare, inputOf } from "./framing.js";
import { probabilities } from "./meter.js";
import { askedSigns, drawn, firm, styleOf } from "./methods.js";
import { derivedSeed } from "./noise.js";
import { clamp, lerp, resized, toImage } from "./pixels.js";
import { pruner } from "./pruning.js";
import { apart, length, quickCut, upright } from "./region.js";
import { goalOf } from "./search.js";

const STILL = 0.015, FOLLOWING = 8; // the crop ignores so much of its side, and follows the rest so fast
const WEIGHED = 60; // frames between two weighings of the edit's parts
const FEATURE_TURNS = 4; // frames between two looks for the face
const NEAR_LEVELS = 2; // the whole picture and its halves

export class Mirror {
  #count = 0;
  #next = null; // the scene of the latest frame

  constructor(model) {
    this.model = model;
    this.features = model.usesFeatures && new FaceMirror(model);
  }

  async #follow(photo) {
    const graph = this.model.graphs.detect, { SIZE } = C.blazeface;
    const known = this.face ?? (await candidates(graph, photo, NEAR_LEVELS)).sort((a, b) => length(b.right) - length(a.right))[0];
    const window = known && closeWindow(known), seen = known && (await centralFace(graph, quickCut(photo, window, [SIZE, SIZE])));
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

  async #byEditor({ x, large, margins }, request) {
    const { model } = this, z = await this.#edited(x, margins, request);
    // If WebGPU fails, WebAssembly simply goes on.
    const asks = [model.columns.map((_, index) => Number(!index)), model.columns.map(() => 1)];
    this.gpu ??= tryGpu(model.graphs.edit, [x, ...asks, ...styleOf(model, 0)]).catch(() => {});
    if (z === x) return null;
    const after = toImage(await model.run("rough", large, x, z), model.large);
    return { after, input: () => z, review: (margins) => this.#review(margins, request) };
  }

  async #byFeatures(scene, request) {
    const { model, features } = this, goal = goalOf(model, request.target), drawn = await features.edited(scene, goal, request);
    if (!drawn) return null;
    const after = toImage(drawn, model.large);
    return { after, input: () => this.#inputOf(after), review: (margins) => features.review(request.lam < C.editing.DEFAULT_LAM || goal.met(margins)) };
  }

  #inputOf(image) {
    return inputOf(this.model, resized(image, ...this.model.size.toReversed(), "bilinear"));
  }

  // What is known of a camera's frame. Its face is read meanwhile, by the second worker.
  async #sceneOf(photo, isLooking) {
    const { model, features } = this, { graphs, framing } = model;
    if (graphs.detect && (isLooking || (features && !this.face))) this.face = await this.#follow(photo);
    const region = framing.kind === "face" ? (this.face ?? centreSquare(photo)) : upright(centreBox(photo, framing));
    const scene = { photo, region, face: this.face, isLost: Boolean(graphs.detect && !this.face) };
    if (features && this.face) (scene.renderer = features.read(scene)).catch(() => {}); // `edited` gets its error
    scene.before = quickCut(photo, region, model.large);
    return Object.assign(scene, { large: inputOf(model, scene.before) });
  }

  // The frames take turns: one looks for the face, and another asks the classifier. The mesh follows
  // a face within its crop, so with features the turns can be rarer.
  async frame(photo, request) {
    const { model, features } = this, turns = features ? FEATURE_TURNS : 2, turn = this.#count++ % turns;
    const latest = await this.#sceneOf(photo, turn === 0);
    // With features, the frame before is drawn, so that both workers are busy.
    const scene = features ? (this.#next ?? latest) : latest, { before, isLost } = scene;
    this.#next = latest;
    const isAsking = !model.graphs.detect || turn === turns / 2 || !this.answers;
    if (isAsking || !features) scene.x = this.#inputOf(before);
    scene.margins = this.margins = isAsking ? await model.margins(scene.x) : this.margins;
    const isIdle = isLost || !request.target.length || !request.lam;
    const edit = isIdle ? null : await (features ? this.#byFeatures(scene, request) : this.#byEditor(scene, request));
    if (isAsking) {
      const margins = edit ? await model.margins(edit.input()) : this.margins;
      this.answers = [this.margins, margins].map((each) => probabilities(model, each));
      edit?.review(margins);
    }
    return { images: [before, edit?.after ?? before], answers: this.answers, isLost };
  }
}
