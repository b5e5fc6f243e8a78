// One model in the browser: a classifier, and the ONNX graphs that explain its decisions. It stands
// for `Models` in `xaidiff/models/on_device.py`, and the other scripts run every graph through it.
//
// `xaidiff/web/graphs.py` exports the graphs and writes the model's description. `ModelDescription`
// in `types.d.ts` explains the fields that are copied from it. Pictures are flat tensors of
// (channels, height, width) with values from -1 to 1.
import { fail } from "./errors.js";
import { giveWay } from "./priority.js";
import { outputs, preferHelper, run, step } from "./runtime.js";

/** One model at work on one request. Once the request's signal aborts, its next graph throws. */
export class Model {
  /** Whether its graphs wait for urgent work. */
  isInBackground = false;

  /** @type {WeakMap<Tensor, Tensor>} */
  #logOdds = new WeakMap();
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
    this.largeSize = description.largeSize;
    this.channels = description.channels;
    this.seesColour = description.seesColour;
    this.editorLabels = description.editorLabels;
    this.editorSize = description.editorSize;
    this.usesFeatures = description.usesFeatures;
    this.borrowsPriors = description.borrowsPriors;
    this.diffusionSteps = description.diffusionSteps;
    this.hasFinePrior = description.hasFinePrior;
    this.isPriorUndertrained = description.isPriorUndertrained;

    // These run in a second worker. The search does not wait for a picture's realism score.
    preferHelper(this.graphs.fidelity);
    if (this.usesFeatures) {
      // The live camera view reads the next frame's face while it draws this one's.
      preferHelper(this.graphs["face.readFace"]);
      preferHelper(this.graphs["face.surroundings"]);
    }
  }

  /** Waits until this model's next graph may run, and throws if the request was cancelled. */
  async #mayRun() {
    if (this.isInBackground) await giveWay();
    this.#signal?.throwIfAborted();
  }

  /**
   * Runs a graph of `xaidiff/web/graphs.py`, and resolves to its output.
   * @param {string} name
   * @param {GraphInput[]} inputs
   */
  async run(name, ...inputs) {
    await this.#mayRun();
    return run(this.graphs[name], ...inputs);
  }

  /**
   * Runs a graph of `xaidiff/web/face_graphs.py`, whose inputs and outputs go by name.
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
    if (!this.graphs.network) return this.run("logOdds", x);
    // A user's ONNX model runs as it is, between a graph for its input and one for its scores.
    await this.#mayRun();
    const [batch] = Object.values(await outputs(this.graphs.prepare, [x]));
    const results = await outputs(this.graphs.network, [batch]);
    const scores = results[this.#description.output ?? ""] ?? Object.values(results)[0];
    // If the file fixes a batch size, every row has the same picture.
    const [firstRow] = splitBatch(scores.data, scores.data.length / batch.dims[0]);
    return this.run("readScores", firstRow);
  }

  /**
   * Resolves to the classifier's log-odds of each label.
   * @param {Tensor} x
   */
  async logOdds(x) {
    const logOdds = this.#logOdds.get(x) ?? (await this.#classify(x));
    if (logOdds.some(Number.isNaN)) fail("The classifier returned NaN or infinity.");
    this.#logOdds.set(x, logOdds);
    return logOdds;
  }

  /**
   * Returns the log-odds that real pictures which meet the goal typically have.
   * @param {import("./goal.js").Goal} goal
   */
  typicalLogOdds({ named, signs }) {
    const { typicalLogOdds } = this.#description;
    const ofYes = typicalLogOdds.slice(0, signs.length);
    const ofNo = typicalLogOdds.slice(signs.length);
    return Math.min(...named.map((label) => (signs[label] > 0 ? ofYes[label] : ofNo[label])));
  }
}

/**
 * Splits a batch into its rows.
 * @param {Tensor} batch
 * @param {number} length Of one row.
 */
export function splitBatch(batch, length) {
  return Array.from({ length: batch.length / length }, (_, row) =>
    batch.subarray(row * length, (row + 1) * length),
  );
}
