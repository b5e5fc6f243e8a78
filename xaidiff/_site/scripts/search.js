// `_engine/search.py`, and the frames that `_ui/board.py` sends: one picture, target and seed.
import { C, fail } from "./runtime.js";
import { FaceView } from "./face_view.js";
import { featuresPath } from "./features.js";
import { Goal } from "./goal.js";
import { differenceMap, evidence, evidenceMap, rimShare } from "./maps.js";
import { Meter, closeness, namesOf, remembering } from "./meter.js";
import { attackPath, editorPath, unchanged } from "./methods.js";
import { derivedSeed } from "./noise.js";
import { sharpened } from "./pasting.js";
import { address, same, toImage } from "./pixels.js";

export function goalOf({ labels, multilabel }, target) {
  const wanted = xdWords.parse(target, labels);
  if (!target.length) fail("No target was given: name at least one label.");
  return new Goal(labels.map((name) => (Object.hasOwn(wanted, name) ? 2 * wanted[name] - 1 : 0)), multilabel);
}

export class Search {
  #images = []; // each is kept once, so that what is known of it is found again
  #paths = new Map();
  #attack;

  // `source` is the view whose photo shows the face, if that is another model's.
  static async of(model, framed, goal, request, mask, source) {
    const { x } = framed, margins = await model.margins(x);
    if (goal.met(margins)) fail("The picture already meets the target. Ask for something that the classifier does not say.");
    const face = await FaceView.of(model, framed, mask, source);
    if (!face && !model.graphs.edit) fail("This model is explained by a face's features, and no face was found in this picture.");
    const problem = { x, goal, mask, face, style: request.seed % C.renderer.STYLES, held: goal.others(margins).map((side) => side * request.hold) };
    return Object.assign(new Search(), { model, framed, request, problem, meter: new Meter(model, problem, margins) });
  }

  #once(image) {
    const known = [this.problem.x, ...this.#images].find((other) => same(other, image));
    return known ?? (this.#images.push(image), image);
  }

  async #draw(kind, problem, stream, lam, onStep = () => {}) {
    const { model } = this, key = `${kind} ${stream} ${this.#images.indexOf(problem.x)}`;
    const idle = kind !== "adversarial" && (lam === 0 || problem.goal.met(await model.margins(problem.x)));
    if (!idle && !this.#paths.has(key)) {
      const seeded = { ...problem, seed: derivedSeed(this.request.seed, stream) };
      const method = kind === "adversarial" ? attackPath : problem.face ? featuresPath : editorPath;
      this.#paths.set(key, await method(model, seeded, (image) => onStep(kind, image)));
    }
    const path = idle ? unchanged(problem) : this.#paths.get(key), image = this.#once(await path.at(lam));
    return { image, foundBy: image === problem.x ? null : path.foundBy };
  }

  async counterfactual(lam, style = 0, onStep) {
    const problem = this.problem.face && style ? await this.#unlikeTheFirst(style) : this.problem;
    return this.#draw("counterfactual", problem, 2 * style, lam, onStep);
  }

  // The first alternative does without the main feature. The second has another style.
  async #unlikeTheFirst(number) {
    const { problem } = this, { face, goal, x, style } = problem;
    if (number > 1) return { ...problem, style: (style + 1) % C.renderer.STYLES };
    const { changes } = await face.inWords(goal, x, (await this.counterfactual(C.editing.DEFAULT_LAM)).image);
    return { ...problem, banned: changes[0].feature };
  }

  // The codes of the notes on how the search went.
  async #remarks({ foundBy }, { valid, also_changed }, lam) {
    const { face, goal, mask } = this.problem, { DEFAULT_LAM } = C.editing, codes = [];
    if (!valid && lam >= DEFAULT_LAM) codes.push(mask ? "none_in_region" : face ? "no_features" : "not_found");
    else if (this.request.hold && also_changed.length) codes.push("labels_moved");
    if (foundBy !== "features") return codes;
    this.restsOnSurroundings ??= await face.restsOnSurroundings(goal, (await this.counterfactual(DEFAULT_LAM)).image);
    return this.restsOnSurroundings ? [...codes, "surroundings"] : codes;
  }

  // Its fidelity is begun at once. `record` reads it, or its error.
  #measuring(picture) {
    this.meter.fidelity(picture.image).catch(() => {});
    return picture;
  }

  async pictures(lam, onStep, given) {
    const { model, problem } = this, original = this.#measuring({ image: problem.x });
    const counterfactual = this.#measuring(given ?? (await this.counterfactual(lam, 0, onStep)));
    const held = problem.goal.others(await model.margins(counterfactual.image)).map((side, label) => side * Math.abs(problem.held[label]));
    const affirmative = this.#measuring(await this.#draw("affirmative", { ...problem, x: counterfactual.image, goal: this.meter.back, held }, 1, lam, onStep));
    return { original, counterfactual, affirmative, adversarial: this.#measuring(await this.#draw("adversarial", problem, 0, lam)) };
  }

  async alternatives(lam) {
    const { model, problem } = this, kept = [await this.counterfactual(lam)], distance = ({ image }) => closeness(image, problem.x);
    for (let style = 1; style < C.search.TRIES && kept[0].foundBy; style++) {
      const other = await this.counterfactual(lam, style);
      const unlike = kept.every(({ image }) => closeness(image, other.image) > C.search.UNLIKE * distance(kept[0]));
      if (unlike && problem.goal.met(await model.margins(other.image))) kept.push(other);
    }
    return kept.slice(1).sort((a, b) => distance(a) - distance(b));
  }

  // The content of result.json, but for the files that only a download has.
  async record(pictures, lam) {
    const { model, problem, request } = this, examples = {}, why = {};
    for (const [kind, { image, foundBy }] of Object.entries(pictures)) {
      examples[kind] = await this.meter.example(kind, image, pictures.counterfactual.image, lam);
      why[kind] = foundBy ? { found_by: foundBy } : {};
      if (foundBy !== "features") continue;
      const [aim, start] = kind === "affirmative" ? [this.meter.back, pictures.counterfactual.image] : [problem.goal, problem.x];
      Object.assign(why[kind], await problem.face.inWords(aim, start, image, problem.held.some(Boolean)));
    }
    const remarks = await this.#remarks(pictures.counterfactual, examples.counterfactual, lam);
    const codes = [!request.align && "not_aligned", model.isBrief && "brief_prior", ...remarks].filter(Boolean);
    const note_codes = Object.fromEntries(codes.map((code) => [xdWords.note(code), code]));
    const target = namesOf(model, problem.goal.signs);
    const settings = { target, lam, seed: request.seed, method: "fast", steps: model.steps, hold_others: request.hold, distance: "l1" };
    const about = { model: model.name, multilabel: model.multilabel, settings, mask: problem.mask ? "mask.png" : null };
    return { format: C.folder.FORMAT, ...about, notes: [...this.framed.notes, ...Object.keys(note_codes)], note_codes, ...examples, why };
  }

  #addresses = remembering(async (image) => {
    const { model } = this, large = await this.#enlarged(image);
    return { image: await address(toImage(image, model.size)), enlarged: await address(toImage(large, model.large)) };
  });

  #enlarged(image) {
    const { model, framed, problem } = this, edit = image !== framed.x && problem.face?.editOf(image);
    if (edit) return problem.face.sharp(edit);
    // An attack is too faint for the enlarger to draw anything.
    return image === this.#attack ? model.run("rough", framed.large, framed.x, image) : sharpened(model, framed, image);
  }

  async frame(lam, onStep, given) {
    const { model, problem, meter } = this, found = await this.pictures(lam, onStep, given), pictures = {};
    this.#attack = found.adversarial.image;
    for (const [kind, { image }] of Object.entries(found)) {
      const start = kind === "affirmative" ? found.counterfactual.image : problem.x, [change, gain] = differenceMap(model, image, start);
      pictures[kind] = { ...(await this.#addresses(image)), ...(kind !== "original" && { change: await address(change), gain }) };
      if (kind !== "counterfactual" && kind !== "affirmative") continue;
      const values = await evidence(model, kind === "affirmative" ? meter.back : problem.goal, start, image);
      Object.assign(pictures[kind], { values, rim: rimShare(values, model.size), evidence: await address(await evidenceMap(model, values, image)) });
    }
    const mask = problem.mask && (await address(toImage(problem.mask.map((free) => 2 * free - 1), model.size)));
    const record = await this.record(found, lam);
    return { record, notes: record.notes, pictures, mask };
  }
}
