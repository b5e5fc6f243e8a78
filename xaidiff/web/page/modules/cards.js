// The page's main row of cards. The page explains a classifier by editing a picture until the
// classifier's answer changes. Each card shows one image, with its measurements:
// - the original picture;
// - the counterfactual, a realistic edit that gets the answer which the visitor wants;
// - the affirmative, a realistic edit of the counterfactual that gets the original answer again;
// - the adversarial example, which gets the wanted answer by noise alone.
//
// If the visitor asks for them (`request.ablations`), two more cards follow, called ablations.
// "without_closeness" is an edit that was free to drift from the picture. "without_validity" is an
// edit that was not pushed toward the wanted answer.
//
// `page.js` calls `mountCards` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `request` has the visitor's settings, `seen` is the
// picture as the classifier gets it, `shown` is the result on show, and `run.forming` has previews
// of the images that are still being computed. `shown.frame` has the measurements (`record`) and
// the URLs (`pictures`) of each `Kind` of image.

import { Card } from "./card.js";
// `one` finds an element by its selector.
import { one } from "./dom.js";
/** @import { Session } from "./session.js" */

/** @type {Kind[]} */
export const MAIN_KINDS = ["original", "counterfactual", "affirmative", "adversarial"];
/** @type {Kind[]} */
const ABLATIONS = ["without_closeness", "without_validity"];

/**
 * Adds the cards to the page, and keeps them up to date.
 * @param {Session} session
 */
export function mountCards(session) {
  const main = MAIN_KINDS.map((kind) => new Card(kind));
  const ablations = ABLATIONS.map((kind) => new Card(kind));
  const cards = [...main, ...ablations];
  one("#xd-cards").append(...main.map(({ element }) => element));
  // `sizes` has the original's URLs: at the classifier's size, and enlarged for display.
  /** @type {{seen: Seen | null, sizes: import("./picture.js").Sizes | undefined}} */
  let original = { seen: null, sizes: undefined };

  session.subscribe(() => {
    const { seen, shown, frameSoFar: frame, run, request } = session;
    // The enlarged original comes with the first result, and is kept until the picture changes.
    if (frame) {
      original = { seen, sizes: frame.pictures.original };
    } else if (seen !== original.seen) {
      const sizes = seen ? { image: seen.image, enlarged: seen.image } : undefined;
      original = { seen, sizes };
    }
    // Only a page with a server (`isApp`) can compute ablations. A static site can only show
    // ablations that were computed in advance, so there the two cards wait for a result that has
    // them.
    const hasAblations = shown ? "without_validity" in shown.frame.record : session.source.isApp;
    for (const { element } of ablations) {
      if (!request.ablations || !hasAblations) element.remove();
      else if (!element.isConnected) one("#xd-cards").append(element);
    }
    // A slow classifier's run is `isOnDemand`. Its progress shows in the cards, since a phone has
    // no room for the status line. While another λ is computed, the old result is dimmed.
    const isWaiting = Boolean(run?.isOnDemand) && session.isWorking;
    const progress = isWaiting && run?.images ? `Trying image ${run.images}…` : "";
    const isStale = isWaiting && shown !== null && shown.lam !== request.lam;
    one("#xd-cards").classList.toggle("xd-stale", isStale);
    for (const card of cards) {
      if (frame && card.kind in frame.record) card.show(frame);
      else card.wait(original.sizes, run?.forming[card.kind], card === main[0] ? "" : progress);
    }
  });
}
