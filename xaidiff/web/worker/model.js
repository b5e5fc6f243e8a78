import { fail } from "./errors.js";
import { giveWay } from "./priority.js";
import { outputs, preferHelper, run, step } from "./runtime.js";

/** One model at work on one request. Once the request's signal aborts, its next graph throws. */
export class Model {
  /** Whether its graphs wait for urgent work. */
  isInBackground = false;

  /** @type {WeakMap<Tensor, Tensor>} */
  #margins = new WeakMap();
  #description;
  #signal;

  /**
   * @param {ModelDescription} description
   * @param {AbortSignal} [signal]
   */
  constructor(description, signal) {
    this.#description = description;
    this.#signal = signal;
    this.name = description.name;
    this.graphs = description.graphs;
    this.labels = description.labels;
    this.multilabel = description.multilabel;
    this.framing = description.framing;
    this.size = description.framing.size;
    this.large = description.large;
    this.channels = description.channels;
    this.seesColour = description.seesColour;
    this.columns = description.columns;
    this.grain = description.grain;
    this.usesFeatures = description.usesFeatures;
    this.borrowsPriors = description.borrowsPriors;
    this.steps = description.steps;
    this.hasFine = description.hasFine;
    this.isBrief = description.isBrief;

    preferHelper(this.graphs.fidelity); // nothing else waits for it
    if (this.usesFeatures) {
      // The mirror reads the next frame's face while it draws this one's.
      preferHelper(this.graphs["face.readFace"]);
      preferHelper(this.graphs["face.surroundings"]);
    }
  }

  async #mayRun() {
    if (this.isInBackground) await giveWay();
    this.#signal?.throwIfAborted();
  }

  /**
   * Runs a graph of `web/graphs.py`, and resolves to its output.
   * @param {string} name
   * @param {GraphInput[]} inputs
   */
  async run(name, ...inputs) {
    await this.#mayRun();
    return run(this.graphs[name], ...inputs);
  }

  /**
   * Runs a step of the face model, from `web/face_graphs.py`.
   * @template {string} Name
   * @param {Name} name
   * @param {object} inputs
   * @returns {Promise<StepResult<Name>>}
   */
  async step(name, inputs) {
    await this.#mayRun();
    return /** @type {StepResult<Name>} */ (await step(this.graphs[`face.${name}`], inputs));
  }

  /** @param {Tensor} x */
  async #classify(x) {
    if (!this.graphs.network) return this.run("margins", x);
    // A user's ONNX model runs as it is, between a graph for its input and one for its scores.
    await this.#mayRun();
    const [batch] = Object.values(await outputs(this.graphs.prepare, [x]));
    const all = await outputs(this.graphs.network, [batch]);
    const { data } = all[this.#description.output ?? ""] ?? Object.values(all)[0];
    return this.run("read", data.subarray(0, data.length / batch.dims[0]));
  }

  /**
   * Resolves to the classifier's log-odds of each label.
   * @param {Tensor} x
   */
  async margins(x) {
    const margins = this.#margins.get(x) ?? (await this.#classify(x));
    if (margins.some(Number.isNaN)) fail("The classifier returned NaN or infinity.");
    this.#margins.set(x, margins);
    return margins;
  }

  /**
   * Returns the log-odds that real pictures which meet the goal typically have.
   * @param {import("./goal.js").Goal} goal
   */
  typicalFor({ named, signs }) {
    const { typical } = this.#description;
    return Math.min(
      ...named.map((label) => typical[label + (signs[label] < 0 ? signs.length : 0)]),
    );
  }
}

/**
 * Splits a batch into its rows.
 * @param {Tensor} batch
 * @param {number} length Of one row.
 */
export function rows(batch, length) {
  return Array.from({ length: batch.length / length }, (_, row) =>
    batch.subarray(row * length, (row + 1) * length),
  );
}
