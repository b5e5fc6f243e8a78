// The tour's opening question: what two classifiers say of the same photos.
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
    const looks = await Promise.all(
      names.map((name) => source.look({ ...request, model: name, example }, signal)),
    );
    const answers = looks.map(({ probabilities }, side) => {
      const answer = make("b", {}, words.answers(labels, probabilities));
      return make("p", {}, make("span", {}, ANONYMOUS[side]), " ", answer);
    });
    const photo = make("img", { src: looks[0].photo, alt: example });
    return make("figure", {}, photo, make("figcaption", {}, answers));
  }

  return Promise.all(examples.map(card));
}
