// A search looks for edits of a photo that change a classifier's answer. This file turns the
// pictures that it has found into the result that the page shows, as `xaidiff/app/messages.py` does
// on a server. `explaining.js` calls it for each λ (`lam`), from 0 (stay close to the photo) to 1
// (convince the classifier).
//
// A result has four kinds of example: the original; the counterfactual, a realistic edit that gets
// the target label (the label that the user wants); the affirmative, an edit of the counterfactual
// that gets the original label again; and the adversarial example, which gets the target label by
// noise. For each example, the result has its pictures as data URLs, and its metrics as xaidiff's
// Python library writes them to result.json, the file of a saved explanation.
//
// The edits of a face are made of "features": named changes, such as a smile. "Evidence" is a map
// of how much each changed pixel contributed to the gain in log-odds.
//
// The `Search` holds the `model` (the classifier with its ONNX graphs), the `request` (the page's
// settings), the `scorer` that measures examples, and two more objects. `framed` is the photo's
// crop at the classifier's size (`x`) and at the size that the page shows (`large`). `problem` has
// the target as a `goal`, the other labels that should stay as they are (`held`), a `mask` of the
// pixels that may change, and, if features are used, the `face` that draws them. A `Candidate` is
// an example's `image` with the name of the method that found it (`foundBy`).
import * as words from "./words.js";
import { config } from "./config.js";
import { describeExample, restsOnSurroundings } from "./face_changes.js";
import { differenceMap, evidence, evidenceMap, rimShare } from "./heat_maps.js";
import { memoiser } from "./memoiser.js";
import { targetOf } from "./scorer.js";
import { enlargeEdit } from "./pasting.js";
import { toDataUrl, maskImage, toImage } from "./pixels.js";

/** @import { CardKind, Examples, Candidate, OnForming, Search } from "./search.js" */

/** @type {CardKind[]} */
const KINDS = ["original", "counterfactual", "affirmative", "adversarial"];

export class ResultBuilder {
  #memo = memoiser();

  /** @param {Search} search */
  constructor(search) {
    this.search = search;
    this.model = search.model;
  }

  /**
   * Returns the picture that an example was made from, and the goal that it was made for.
   * @param {CardKind} kind
   * @param {Examples} examples
   */
  #originOf(kind, examples) {
    const { problem, scorer } = this.search;
    if (kind === "affirmative")
      return { start: examples.counterfactual.image, goal: scorer.originalGoal };
    return { start: problem.x, goal: problem.goal };
  }

  /**
   * Resolves to an example at the larger size that the page shows.
   * @param {Tensor} image
   * @param {boolean} isAttack
   */
  #enlarge(image, isAttack) {
    const { model, framed, problem } = this.search;
    // If the picture was drawn from features, the same edit is drawn at the large size.
    const edit = image !== framed.x && problem.face?.editOf(image);
    if (edit && problem.face) return problem.face.sharp(edit);
    // An adversarial example's change is too faint for the super-resolution network, so it is
    // enlarged by interpolation.
    if (isAttack) return model.run("enlargeQuickly", framed.large, framed.x, image);
    return enlargeEdit(model, framed, image);
  }

  /**
   * Resolves to an example's picture at both sizes, and to the maps of its change and evidence.
   * @param {CardKind} kind
   * @param {Examples} examples
   * @returns {Promise<Pictures>}
   */
  async #pictures(kind, examples) {
    const { model } = this;
    const { image } = examples[kind];
    const unmarked = await this.#memo(image, async () => {
      const large = await this.#enlarge(image, image === examples.adversarial.image);
      return {
        image: await toDataUrl(toImage(image, model.size)),
        enlarged: await toDataUrl(toImage(large, model.largeSize)),
      };
    });
    if (kind === "original") return unmarked;

    const { start, goal } = this.#originOf(kind, examples);
    // `gain` is the factor by which the map amplifies the difference.
    const { map, gain } = differenceMap(model, image, start);
    const withChange = { ...unmarked, change: await toDataUrl(map), gain };
    if (kind === "adversarial") return withChange;

    const values = await evidence(model, goal, start, image);
    return {
      ...withChange,
      values,
      // The fraction of the evidence that lies at the picture's edge.
      rim: rimShare(values, model.size),
      evidence: await toDataUrl(await evidenceMap(model, values, image)),
    };
  }

  /**
   * Resolves to the method that found an example, and for a face also to the changed features.
   * @param {CardKind} kind
   * @param {Examples} examples
   * @returns {Promise<Why>}
   */
  async #howFound(kind, examples) {
    const { face, held } = this.search.problem;
    const { image, foundBy } = examples[kind];
    if (!foundBy) return {};
    if (foundBy !== "features" || !face) return { found_by: foundBy };
    const { start, goal } = this.#originOf(kind, examples);
    const holdsLabels = held.some(Boolean);
    const description = await describeExample(face, goal, start, image, holdsLabels);
    return { found_by: foundBy, ...description };
  }

  /**
   * Resolves to the codes of the remarks under a result. `xaidiff/utils/words.json` has their
   * texts.
   * @param {Candidate} counterfactual
   * @param {Example} measured The counterfactual's metrics. `valid` tells whether it gets the
   *   target, and `also_changed` lists the labels outside the target that changed too.
   * @param {number} lam
   */
  async #noteCodes({ foundBy }, { valid, also_changed }, lam) {
    const { model, request, problem } = this.search;
    const { face, goal, mask } = problem;
    const { default_lam } = config.general;
    const codes = [];
    // The photo was only resized, and not cropped to a face or a digit.
    if (!request.align) codes.push("not_aligned");
    // The "prior", the diffusion model that scores realism, was trained only briefly.
    if (model.isPriorUndertrained) codes.push("brief_prior");

    const hasFailed = !valid && lam >= default_lam;
    if (hasFailed && mask) codes.push("none_in_region");
    else if (hasFailed) codes.push(face ? "no_features" : "not_found");
    else if (request.hold && also_changed.length) codes.push("labels_moved");

    // Warn if the classifier's answer also depends on something outside the face.
    if (foundBy === "features" && face) {
      const matters = await this.#memo("surroundings", async () => {
        const { image } = await this.search.counterfactual(default_lam);
        return restsOnSurroundings(face, goal, image);
      });
      if (matters) codes.push("surroundings");
    }
    return codes;
  }

  /**
   * Resolves to the content of result.json, without the entries for files that exist only when the
   * user downloads the result.
   * @param {Examples} examples
   * @param {number} lam
   */
  async #record(examples, lam) {
    const { model, framed, request, problem, scorer } = this.search;
    const { counterfactual } = examples;
    /** @type {Record<string, Example>} */
    const measured = {};
    /** @type {Record<string, Why>} */
    const why = {};
    for (const kind of KINDS) {
      measured[kind] = await scorer.example(kind, examples[kind].image, counterfactual.image, lam);
      why[kind] = await this.#howFound(kind, examples);
    }
    const codes = await this.#noteCodes(counterfactual, measured.counterfactual, lam);
    const noteCodes = Object.fromEntries(codes.map((code) => [words.note(code), code]));
    return {
      format: config.general.result_format,
      model: model.name,
      multilabel: model.multilabel,
      settings: {
        target: targetOf(model, problem.goal),
        lam,
        seed: request.seed,
        // "fast" is the Python library's default, which picks a suitable method. `steps` (of
        // diffusion) and `distance` are only recorded, and the browser does not use them.
        method: "fast",
        steps: model.diffusionSteps,
        hold_others: request.hold,
        distance: "l1",
      },
      mask: problem.mask ? "mask.png" : null,
      notes: [...framed.notes, ...Object.keys(noteCodes)],
      note_codes: noteCodes,
      ...measured,
      why,
    };
  }

  /**
   * Resolves to the result for one λ: a `Frame` of `results.d.ts`. `onForming` gets the search's
   * intermediate pictures. `alternative` is another counterfactual, to use in place of the main
   * one.
   * @param {number} lam
   * @param {{onForming?: OnForming, alternative?: Candidate}} [options]
   */
  async resultAt(lam, options) {
    const examples = await this.search.examples(lam, options);
    /** @type {Record<string, Pictures>} */
    const pictures = {};
    for (const kind of KINDS) pictures[kind] = await this.#pictures(kind, examples);
    const { mask } = this.search.problem;
    const maskUrl = mask && (await toDataUrl(maskImage(mask, this.model.size)));
    const record = await this.#record(examples, lam);
    return { record, notes: record.notes, pictures, mask: maskUrl };
  }
}
