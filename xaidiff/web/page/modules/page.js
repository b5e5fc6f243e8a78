// Puts the page together. Each part subscribes to the session, and draws its share of the state.
import { mountCamera } from "./camera.js";
import { mountCards } from "./cards.js";
import { mountComparison } from "./comparison.js";
import { mountDetails } from "./details.js";
import { one } from "./dom.js";
import { mountDownloads } from "./downloads.js";
import { mountHeadline } from "./headline.js";
import { mountLinks } from "./links.js";
import { mountMethods } from "./methods.js";
import { mountMirror } from "./mirror.js";
import { mountPictures } from "./pictures.js";
import { mountPlayground } from "./playground.js";
import { mountQuestion } from "./question.js";
import { Session } from "./session.js";
import { mountSettings } from "./settings.js";
import { mountStatus } from "./status.js";
import { mountTour } from "./tour.js";
import { mountTradeOff } from "./tradeoff.js";
import * as words from "./words.js";

/** @param {Session} session */
function phaseOf({ isWorking, error, shown }) {
  if (isWorking) return "working";
  if (error) return "error";
  return shown ? "done" : "idle";
}

/** The "Your model" tab needs the token of the address that the command opened. */
function offerWorkshop() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  const link = one("#xd-workshop", { type: HTMLAnchorElement });
  link.href = `your-model?${new URLSearchParams({ token })}`;
  link.hidden = false;
}

/** @param {Catalogue} catalogue @param {Source} source */
export function mountPage(catalogue, source) {
  words.use(catalogue.words);
  const session = new Session(catalogue, source);
  const page = one("#xd-page");
  if (catalogue.workshop) offerWorkshop();

  mountPictures(session);
  mountCamera(session);
  mountQuestion(session);
  mountHeadline(session);
  mountCards(session);
  mountComparison(session);
  mountStatus(session);
  mountTour(session);
  mountMirror(session);
  mountPlayground(session);
  mountTradeOff(session);
  mountMethods(session);
  mountDetails(session);
  mountDownloads(session);
  mountSettings(session);
  session.subscribe(() => {
    page.classList.toggle("xd-stored", !session.isLive);
    document.body.dataset.xdState = phaseOf(session);
  });
  mountLinks(session);
  page.classList.add("xd-ready");

  // A page that is put away for the Back button must hold no connection. It resumes its work.
  addEventListener("pagehide", () => {
    if (session.isWorking) session.suspend();
  });
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted && session.isWorking) session.explain();
  });
}
