// Asks the server for the further parts of an explanation, when the visitor turns to them.
//
// The page explains a classifier by editing a picture until the classifier's answer changes. If the
// classifier is slow, the server sends only the first result, and says that the run `isOnDemand`.
// Each other `Part` is fetched when it is wanted, one at a time, and is cancelled if it no longer is:
// - "result", the result for another λ (`lam`), when the slider is moved. λ runs from 0 (stay close
//   to the picture) to 1 (convince the classifier);
// - "evidence" (heat maps of one result), "maps" (saliency maps), "alternatives" (other edits) and
//   "sweep" (the results for all λ), when their section is unfolded, or a download needs them.
//
// The `Session` holds the page's state, and calls its subscribers whenever that changes. Its `run`
// collects the results, and `shown` is the one on show. A `choice` above 0 is the number of an
// alternative. `app/on_demand.py` is the server's side.

import { make, messageOf, one, setText } from "./dom.js";
/** @import { Session } from "./session.js" */

const PAUSE_MILLISECONDS = 250; // so that a drag of the slider asks only for the λ where it ends

/** @param {Part} part */
const keyOf = ({ name, lam, choice }) => `${name} ${lam} ${choice}`;

/** @param {string} selector */
const fold = (selector) => one(selector, { type: HTMLDetailsElement });

/**
 * Resolves when a part has arrived, or the request has changed. It rejects if the work fails.
 * @param {Session} session
 * @param {Part} part
 * @returns {Promise<void>}
 */
export function demand(session, part) {
  const { run, signal } = session;
  return new Promise((resolve, reject) => {
    if (!run?.isOnDemand) return resolve();
    signal.addEventListener("abort", () => resolve());
    run.demands.push({ part, resolve, reject });
    session.notify();
  });
}

/**
 * Keeps fetching whatever is wanted and missing.
 * @param {Session} session
 */
export function mountOnDemand(session) {
  const sweep = fold("#xd-sweep");
  const evidence = fold("#xd-evidence-fold");
  const alternatives = fold("#xd-choices-fold");
  const folds = [sweep, evidence, alternatives, fold("#xd-downloads")];
  // The page's status line is out of sight from these sections, so each repeats it.
  const statusLines = folds.map((section) => {
    const line = make("p.xd-pending", { hidden: true });
    section.firstElementChild?.after(line);
    return line;
  });
  /** @type {{key: string, stop: AbortController} | null} The part that is being fetched. */
  let fetching = null;
  /** @type {Set<string>} The keys of the parts that have arrived. */
  const arrived = new Set();
  let run = session.run;

  /** Returns the parts that the visitor wants now, the most urgent first. */
  function wantedParts() {
    const { request, shown, isSlow } = session;
    const { lam, choice } = request;
    /** @type {Part[]} */
    const parts = [];
    // A slow algorithm (`isSlow`) computes another λ only when its button is pressed.
    if (!isSlow && !run?.frames.has(lam)) parts.push({ name: "result", lam });
    parts.push(...(run?.demands ?? []).map(({ part }) => part));
    const hasAlternatives = !isSlow && lam === session.defaults.lam;
    if (hasAlternatives && (alternatives.open || choice)) parts.push({ name: "alternatives" });
    if (evidence.open && shown) {
      parts.push({ name: "evidence", lam: shown.lam, choice: shown.choice }, { name: "maps" });
    }
    if (!isSlow && sweep.open) parts.push({ name: "sweep" });
    return parts;
  }

  /** @param {Part} part @param {AbortSignal} signal */
  async function fetchPart(part, signal) {
    try {
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
      const { lam = session.request.lam, choice = 0 } = part;
      const request = { ...(await session.sent(signal)), lam, choice };
      await session.stream({ ...request, part: part.name, token: run?.token }, signal);
    } catch (error) {
      if (!signal.aborted) session.error = messageOf(error);
    }
    if (signal.aborted) return;
    if (!session.error) arrived.add(keyOf(part));
    fetching = null;
    session.isWorking = false;
    session.notify();
  }

  /** Lets the downloads that wait for a part go on, or fail. */
  function settleDemands() {
    if (!run) return;
    run.demands = run.demands.filter(({ part, resolve, reject }) => {
      if (arrived.has(keyOf(part))) resolve();
      else if (session.error) reject(new Error(session.error));
      else return true;
      return false;
    });
  }

  function update() {
    if (run !== session.run) {
      // The request has changed, and the session has cancelled all work on the old one.
      run = session.run;
      fetching = null;
      arrived.clear();
    }
    for (const line of statusLines) {
      line.hidden = !run?.isOnDemand || !session.isWorking;
      setText(line, line.hidden ? "" : (run?.status ?? ""));
    }
    settleDemands();
    const awaitsFirstResult = session.isWorking && !fetching;
    if (!run?.isOnDemand || awaitsFirstResult || session.error) return;

    const part = wantedParts().find((wanted) => !arrived.has(keyOf(wanted)));
    const key = part && keyOf(part);
    if (key === fetching?.key) return;
    fetching?.stop.abort();
    fetching = null;
    if (part) {
      fetching = { key: keyOf(part), stop: new AbortController() };
      run.receive({ status: "Starting…", fraction: 0 });
      fetchPart(part, AbortSignal.any([session.signal, fetching.stop.signal]));
    }
    session.isWorking = Boolean(part);
    session.notify();
  }

  for (const section of folds) section.addEventListener("toggle", update);
  session.subscribe(update);
}
