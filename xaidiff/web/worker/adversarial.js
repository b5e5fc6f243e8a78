// Finds an adversarial example: a picture close to the photo that gets the wanted labels (the
// goal), with no regard for looking real. It is shown for contrast with the realistic edits.
//
// This is gradient ascent on the pixels, on the log-probability of the goal. It follows
// `xaidiff/methods/adversarial.py`, and `search.js` calls it. Pictures are flat tensors of
// (channels, height, width) with values from -1 to 1.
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
 * Resolves to the adversarial example. It is the same for every λ, the strength that the user has
 * asked for. A classifier with no gradient gets the photo back.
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
  // A larger picture takes longer steps.
  const sizeFactor = Math.max(1, Math.sqrt(pixels) / reference_side);
  // A low-confidence classifier need only give a share of what it gives real pictures.
  const targetLogOdds = Math.min(typical_share * model.typicalLogOdds(goal), target_log_odds);
  const staysGrey = !model.seesColour && isGreyInColour(x, model.channels);

  let unrounded = x;
  for (let step = 0; step < max_steps; step++) {
    const image = quantise(unrounded);
    const logOdds = await model.logOdds(image);
    if (goal.weakest(logOdds) >= targetLogOdds) break;

    // The derivative of the goal's log-probability by each label's log-odds.
    const weights = goal.signs.map((sign, label) => sign * sigmoid(-sign * logOdds[label]));
    const gradient = await model.run("gradient", image, weights);
    const allowedGradient = gradient.map((value, index) => {
      const pixel = index % pixels;
      const slope = staysGrey ? gradient[pixel] : value;
      return mask ? slope * mask[pixel] : slope;
    });

    // After `patience` steps, each is longer than the last.
    let length = sizeFactor * step_length * growth ** Math.max(0, step - patience / sizeFactor);
    if (staysGrey) length *= Math.sqrt(3); // Python takes this step in one channel
    unrounded = await model.run("ascend", unrounded, allowedGradient, [length]);
  }
  const result = quantise(unrounded);
  return { foundBy: "attack", at: async () => result };
}
