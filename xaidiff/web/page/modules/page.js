// Puts xaidiff's web page together. The page explains an image classifier: the visitor picks a
// picture and an answer that the classifier should give, and sees the picture edited so that the
// classifier gives that answer.
//
// The markup is already there, from the template `page.html`, and its ids and classes begin with
// "xd-". This module creates the `Session`, which holds all state. It then mounts each part of the
// page: a `mount…` function connects that part's controls, and subscribes to the session to redraw
// it.
//
// There are two callers. Each passes a source: the object that classifies and edits pictures. The
// source of `app.js` asks a server. The source of `site.js` has edits of sample pictures that were
// computed in advance, and runs networks in the browser. Both callers also pass the catalogue,
// which describes the classifiers, the steps of the guided tour, the defaults and the page's
// wording.

import { mountCamera } from "./camera.js";
import { mountCards } from "./cards.js";
import { mountComparison } from "./comparison.js";
import { mountDetails } from "./details.js";
// `one` finds an element by its selector.
import { one } from "./dom.js";
import { mountDownloads } from "./downloads.js";
import { mountHeadline } from "./headline.js";
import { mountLinks } from "./links.js";
import { mountMethods } from "./methods.js";
import { mountMirror } from "./mirror.js";
import { mountOnDemand } from "./on_demand.js";
import { mountPictures } from "./pictures.js";
import { mountPlayground } from "./playground.js";
import { mountQuestion } from "./question.js";
import { Session } from "./session.js";
import { mountSettings } from "./settings.js";
import { mountStatus } from "./status.js";
import { mountTour } from "./tour.js";
import { mountTradeOff } from "./tradeoff.js";
import { mountTypedLabels } from "./typed_labels.js";
// The page's wording. `use` gives that module the page's titles and sentences.
import * as words from "./words.js";

/**
 * Returns the state in one word. It is written on the body, where tests can wait for it. `shown` is
 * the displayed result, if there is one. `isWorking` is true while a result is being computed.
 * @param {Session} session
 */
function phaseOf({ isWorking, error, shown }) {
  if (isWorking) return "working";
  if (error) return "error";
  return shown ? "done" : "idle";
}

/**
 * Shows the link to the workshop: the tab "Your model", where the person who started the server can
 * load their own classifier. It needs the secret token in the URL that the server printed.
 * The page soon rewrites its URL, so the token is kept for a reload or a step back.
 */
function offerWorkshop() {
  const token = new URLSearchParams(location.search).get("token") ?? sessionStorage.xdToken;
  if (!token) return;
  sessionStorage.xdToken = token;
  const link = one("#xd-workshop", { type: HTMLAnchorElement });
  link.href = `your-model?${new URLSearchParams({ token })}`;
  link.hidden = false;
}

/**
 * Starts the page.
 * @param {Catalogue} catalogue
 * @param {Source} source
 */
export function mountPage(catalogue, source) {
  words.use(catalogue.words);
  const session = new Session(catalogue, source);
  const page = one("#xd-page");
  if (catalogue.workshop) offerWorkshop();

  mountOnDemand(session); // for a slow classifier, computing only what the visitor turns to
  mountPictures(session); // choosing the classifier and the picture
  mountTypedLabels(session); // making a classifier from labels in words
  mountCamera(session); // taking one photo
  mountQuestion(session); // choosing the wanted answer, and how far the edit goes
  mountHeadline(session); // the sentence that sums up the result
  mountCards(session); // the original and the edited pictures, with their measurements
  mountComparison(session); // two classifiers side by side
  mountStatus(session);
  mountTour(session);
  mountMirror(session); // the live camera view, which edits the video as it plays
  mountPlayground(session); // editing a face by sliders
  mountTradeOff(session); // the size of the edit against the classifier's confidence
  mountMethods(session); // the edits of two algorithms side by side
  mountDetails(session); // heat maps, difference maps and alternative edits
  mountDownloads(session);
  mountSettings(session);
  session.subscribe(() => {
    // `isLive` is false if the classifier cannot be run for this page, which then shows only
    // results that were computed in advance.
    page.classList.toggle("xd-stored", !session.isLive);
    document.body.dataset.xdState = phaseOf(session);
  });
  mountLinks(session); // this comes last, because it reads the URL and starts the work
  page.classList.add("xd-ready");

  // A page in the browser's back/forward cache must hold no connection. So work stops when the
  // visitor leaves, and starts again on their return.
  addEventListener("pagehide", () => {
    if (session.isWorking) session.suspend();
  });
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted && session.isWorking) session.explain();
  });
}
