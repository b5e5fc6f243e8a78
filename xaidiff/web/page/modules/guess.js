// Builds the pictures for the opening question of the page's guided tour (`tour.js`).
//
// The visitor sees a few example photos, with what two classifiers say of each, and guesses which
// classifier relies on a shortcut. The point is that the answers alone do not show it.
//
// The two are the page's present model and its `companion`, both under anonymous names. They are
// asked about the labels of the request's target, such as "smiling". The `Session` holds the page's
// state, and `source.look` classifies a picture.

import { ANONYMOUS } from "./comparison.js";
import { make } from "./dom.js";
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

/**
 * Resolves to a card for each of the examples, with both classifiers' answers.
 * @param {Session} session
 * @param {string[]} examples
 * @param {AbortSignal} signal
 */
export async function guessCards(session, examples, signal) {
  const { model, source } = session;
  const request = await session.sent(signal);
  const labels = Object.keys(words.parse(request.target, model.labels));

  /** @param {string} example */
  async function card(example) {
    const names = [model.name, model.companion ?? ""];
    const predictions = await Promise.all(
      names.map((name) => source.look({ ...request, model: name, example }, signal)),
    );
    const answers = predictions.map(({ probabilities }, side) => {
      const answer = make("b", {}, words.answers(labels, probabilities));
      return make("p", {}, make("span", {}, ANONYMOUS[side]), " ", answer);
    });
    const photo = make("img", { src: predictions[0].photo, alt: example });
    return make("figure", {}, photo, make("figcaption", {}, answers));
  }

  return Promise.all(examples.map(card));
}
