// `app/messages.py`: turns a search's examples into the frames that the page shows.
import * as words from "./words.js";
import { config } from "./constants.js";
import { inWords, restsOnSurroundings } from "./face_changes.js";
import { differenceMap, evidence, evidenceMap, rimShare } from "./maps.js";
import { memory } from "./memory.js";
import { targetOf } from "./meter.js";
import { sharpened } from "./pasting.js";
import { address, maskImage, toImage } from "./pixels.js";

/** @import { CardKind, Examples, Found, OnForming, Search } from "./search.js" */

/** @type {CardKind[]} */
const KINDS = ["original", "counterfactual", "affirmative", "adversarial"];

export class Board {
  #once = memory();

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
    const { problem, meter } = this.search;
    if (kind === "affirmative") return { start: examples.counterfactual.image, goal: meter.back };
    return { start: problem.x, goal: problem.goal };
  }

  /** @param {Tensor} image @param {boolean} isAttack */
  #enlarged(image, isAttack) {
    const { model, framed, problem } = this.search;
    const edit = image !== framed.x && problem.face?.editOf(image);
    if (edit && problem.face) return problem.face.sharp(edit);
    // An attack is too faint for the super-resolution network to draw anything.
    if (isAttack) return model.run("rough", framed.large, framed.x, image);
    return sharpened(model, framed, image);
  }

  /**
   * @param {CardKind} kind
   * @param {Examples} examples
   * @returns {Promise<Pictures>}
   */
  async #pictures(kind, examples) {
    const { model } = this;
    const { image } = examples[kind];
    const plain = await this.#once(image, async () => {
      const large = await this.#enlarged(image, image === examples.adversarial.image);
      return {
        image: await address(toImage(image, model.size)),
        enlarged: await address(toImage(large, model.large)),
      };
    });
    if (kind === "original") return plain;

    const { start, goal } = this.#originOf(kind, examples);
    const { map, gain } = differenceMap(model, image, start);
    const withChange = { ...plain, change: await address(map), gain };
    if (kind === "adversarial") return withChange;

    const values = await evidence(model, goal, start, image);
    return {
      ...withChange,
      values,
      rim: rimShare(values, model.size),
      evidence: await address(await evidenceMap(model, values, image)),
    };
  }

  /**
   * @param {CardKind} kind
   * @param {Examples} examples
   * @returns {Promise<Why>}
   */
  async #why(kind, examples) {
    const { face, held } = this.search.problem;
    const { image, foundBy } = examples[kind];
    if (!foundBy) return {};
    if (foundBy !== "features" || !face) return { found_by: foundBy };
    const { start, goal } = this.#originOf(kind, examples);
    return { found_by: foundBy, ...(await inWords(face, goal, start, image, held.some(Boolean))) };
  }

  /**
   * Resolves to the codes of a result's notes.
   * @param {Found} counterfactual
   * @param {Example} measured The counterfactual's metrics.
   * @param {number} lam
   */
  async #noteCodes({ foundBy }, { valid, also_changed }, lam) {
    const { model, request, problem } = this.search;
    const { face, goal, mask } = problem;
    const codes = [];
    if (!request.align) codes.push("not_aligned");
    if (model.isBrief) codes.push("brief_prior");

    const hasFailed = !valid && lam >= config.general.default_lam;
    if (hasFailed && mask) codes.push("none_in_region");
    else if (hasFailed) codes.push(face ? "no_features" : "not_found");
    else if (request.hold && also_changed.length) codes.push("labels_moved");

    if (foundBy === "features" && face) {
      const matters = await this.#once("surroundings", async () => {
        const { image } = await this.search.counterfactual(config.general.default_lam);
        return restsOnSurroundings(face, goal, image);
      });
      if (matters) codes.push("surroundings");
    }
    return codes;
  }

  /**
   * Resolves to the content of result.json, but for the files that only a download has.
   * @param {Examples} examples
   * @param {number} lam
   */
  async #record(examples, lam) {
    const { model, framed, request, problem, meter } = this.search;
    const { counterfactual } = examples;
    /** @type {Record<string, Example>} */
    const measured = {};
    /** @type {Record<string, Why>} */
    const why = {};
    for (const kind of KINDS) {
      measured[kind] = await meter.example(kind, examples[kind].image, counterfactual.image, lam);
      why[kind] = await this.#why(kind, examples);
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
        method: "fast",
        steps: model.steps,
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
   * Resolves to the result for one λ: a `Frame` of `results.d.ts`.
   * @param {number} lam
   * @param {{onForming?: OnForming, alternative?: Found}} [options]
   */
  async frame(lam, options) {
    const examples = await this.search.examples(lam, options);
    /** @type {Record<string, Pictures>} */
    const pictures = {};
    for (const kind of KINDS) pictures[kind] = await this.#pictures(kind, examples);
    const { mask } = this.search.problem;
    const maskAddress = mask && (await address(maskImage(mask, this.model.size)));
    const record = await this.#record(examples, lam);
    return { record, notes: record.notes, pictures, mask: maskAddress };
  }
}
