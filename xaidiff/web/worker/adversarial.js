// Finds an adversarial example: a picture close to the photo that gets the wanted labels (the
// goal), with no regard for looking real. The page shows it for contrast with the realistic edits
// that explain the classifier.
//
// This is gradient ascent on the pixels, on the log-probability of the goal. It follows
// `xaidiff/methods/adversarial.py`, and `search.js` calls it. Pictures are flat tensors of
// (channels, height, width) with values from -1 to 1.
//
// `model` is the classifier with its ONNX graphs, and `model.run` runs one graph by its name. A
// `Problem` has the photo `x`, the goal, and perhaps a `mask` that is 1 where a pixel may change. A
// `Solution` has the name of the method (`foundBy`), and `at` gives its picture for a strength:
// the user's setting from 0 (stay close to the photo) to 1 (convince the classifier). `config` has
// the constants of the project's Python package.
import { config } from "./config.js";
import { areEqual, sigmoid } from "./numbers.js";
import { unchangedSolution } from "./problem.js";
import { quantise } from "./pixels.js";

/**
 * Returns whether a picture has three equal channels.
 * @param {Tensor} x
 * @param {number} channels
 */
function isGreyInColour(x, channels) {
  const pixels = x.length / channels;
  return channels === 3 && areEqual(x.subarray(pixels), x.subarray(0, -pixels));
}

/**
 * Resolves to the adversarial example. The picture does not depend on the strength of edit that the
 * user has asked for. If the classifier has no gradient, the picture is the unchanged photo.
 * @param {import("./model.js").Model} model
 * @param {Problem} problem
 * @returns {Promise<Solution>}
 */
export async function attackPath(model, problem) {
  if (!model.graphs.gradient) return unchangedSolution(problem);
  const { x, goal, mask } = problem;
  const { target_log_odds, typical_share } = config.attack;
  const { reference_side, max_steps, step_length, growth, patience } = config.attack;
  const pixels = x.length / model.channels;
  // A picture with n times `reference_side` pixels a side takes steps that are n times as long.
  const sizeFactor = Math.max(1, Math.sqrt(pixels) / reference_side);
  // The attack stops at `target_log_odds`. For a classifier that is never so confident, it stops at
  // `typical_share` of the log-odds that real pictures with the wanted labels typically get.
  const targetLogOdds = Math.min(typical_share * model.typicalLogOdds(goal), target_log_odds);
  // A classifier that takes only grey pictures must not get an example with colour in it.
  const staysGrey = !model.seesColour && isGreyInColour(x, model.channels);

  let unrounded = x;
  for (let step = 0; step < max_steps; step++) {
    // The classifier gets the picture rounded to 8 bits.
    const image = quantise(unrounded);
    const logOdds = await model.logOdds(image);
    // `weakest` is the lowest log-odds among the wanted answers.
    if (goal.weakest(logOdds) >= targetLogOdds) break;

    // The derivative of the goal's log-probability with respect to each label's log-odds.
    // `goal.signs` is +1 for a label that should be on, -1 for one that should be off, and 0 for
    // the others.
    const weights = goal.signs.map((sign, label) => sign * sigmoid(-sign * logOdds[label]));
    const gradient = await model.run("gradient", image, weights);
    const allowedGradient = gradient.map((value, index) => {
      const pixel = index % pixels;
      const slope = staysGrey ? gradient[pixel] : value;
      return mask ? slope * mask[pixel] : slope;
    });

    // After `patience` steps, each step is `growth` times as long as the last.
    let length = sizeFactor * step_length * growth ** Math.max(0, step - patience / sizeFactor);
    if (staysGrey) length *= Math.sqrt(3); // `adversarial.py` steps in one channel only
    // One step of that length along the gradient.
    unrounded = await model.run("ascend", unrounded, allowedGradient, [length]);
  }
  const result = quantise(unrounded);
  return { foundBy: "attack", at: async () => result };
}
