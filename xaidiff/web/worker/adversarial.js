// The loop of `methods/adversarial.py`: gradient ascent on the pixels themselves.
import { config } from "./constants.js";
import { same, sigmoid } from "./numbers.js";
import { unchanged } from "./paths.js";
import { quantised } from "./pixels.js";

/**
 * @param {import("./model.js").Model} model
 * @param {Problem} problem
 * @returns {Promise<LamPath>} It has the same picture for every λ.
 */
export async function attackPath(model, problem) {
  if (!model.graphs.gradient) return unchanged(problem);
  const { x, goal, mask } = problem;
  const pixels = x.length / model.channels;
  const sizeFactor = Math.max(1, Math.sqrt(pixels) / config.attack.reference_side); // a larger picture takes longer steps
  const enough = Math.min(model.typicalFor(goal) / 2, config.attack.target_log_odds);
  const hasEqualChannels = model.channels === 3 && same(x.subarray(pixels), x.subarray(0, -pixels));
  const staysGrey = !model.seesColour && hasEqualChannels;

  let unrounded = x;
  for (let step = 0; step < config.attack.max_steps; step++) {
    const image = quantised(unrounded);
    const margins = await model.margins(image);
    if (goal.weakest(margins) >= enough) break;
    // The derivative of the goal's log-probability by each label's log-odds.
    const weights = goal.signs.map((sign, label) => sign * sigmoid(-sign * margins[label]));
    const gradient = await model.run("gradient", image, weights);
    const allowed = gradient.map(
      (_, i) => gradient[staysGrey ? i % pixels : i] * (mask ? mask[i % pixels] : 1),
    );
    const length =
      sizeFactor *
      config.attack.step_length *
      config.attack.growth ** Math.max(0, step - config.attack.patience / sizeFactor);
    const overChannels = staysGrey ? Math.sqrt(3) * length : length;
    unrounded = await model.run("ascend", unrounded, allowed, [overChannels]);
  }
  const result = quantised(unrounded);
  return { foundBy: "attack", at: async () => result };
}
