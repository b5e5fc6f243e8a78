// xaidiff explains a classifier by editing a picture until the classifier's answer changes. The
// goal of such an edit is the labels that the classifier should give the edited picture. The user
// names them as a target, such as "smiling=yes". This file follows `xaidiff/methods/goal.py`.
//
// A classifier is either multilabel, with independent yes-or-no labels, or has competing classes of
// which it gives the likeliest. Either way, its answer is `logOdds`: log(p / (1 - p)) for each
// label. A label is known here by its index.
import * as words from "./words.js";
import { fail } from "./errors.js";
import { argmax, sigmoid, sum } from "./numbers.js";

/** What an edit should make the classifier say. */
export class Goal {
  /**
   * @param {number[]} signs For each label: +1 if the classifier should give it, -1 if it should
   *   not, and 0 if the goal does not name it.
   * @param {boolean} multilabel
   */
  constructor(signs, multilabel) {
    this.signs = signs;
    this.multilabel = multilabel;
    /** The labels that the goal says something about. */
    this.named = [...signs.keys()].filter((label) => signs[label]);
  }

  /**
   * Returns the classifier's answers: +1 for each label that it gives, and -1 for the others.
   * @param {Numbers} logOdds
   */
  decide(logOdds) {
    const best = argmax(logOdds);
    return Array.from(logOdds, (value, label) => {
      const isGiven = this.multilabel ? value > 0 : label === best;
      return isGiven ? 1 : -1;
    });
  }

  /**
   * Returns the log-odds of the wanted answer, for each named label.
   * @param {Numbers} logOdds
   */
  signedLogOdds(logOdds) {
    return this.named.map((label) => this.signs[label] * logOdds[label]);
  }

  /**
   * Returns the lowest of the log-odds of the wanted answers.
   * @param {Numbers} logOdds
   */
  weakest(logOdds) {
    return Math.min(...this.signedLogOdds(logOdds));
  }

  /**
   * Returns the mean probability of the wanted answers.
   * @param {Numbers} logOdds
   */
  validity(logOdds) {
    return sum(this.signedLogOdds(logOdds).map(sigmoid)) / this.named.length;
  }

  /**
   * Returns whether the classifier gives every wanted answer.
   * @param {Numbers} logOdds
   */
  isMet(logOdds) {
    return this.signedLogOdds(this.decide(logOdds)).every((side) => side > 0);
  }

  /**
   * Returns the classifier's answer (+1 or -1) for each yes-or-no label that the goal does not
   * name. The entry is 0 for a named label, and for every competing class.
   * @param {Numbers} logOdds
   */
  otherAnswers(logOdds) {
    const isOther = this.signs.map((sign) => this.multilabel && !sign);
    return this.decide(logOdds).map((side, label) => (isOther[label] ? side : 0));
  }

  /**
   * Returns the goal that these log-odds meet. For a multilabel classifier, it names the same
   * labels as this goal, each with the classifier's present answer. Otherwise it asks for the
   * likeliest class.
   * @param {Numbers} logOdds
   */
  fromPrediction(logOdds) {
    const signs = this.decide(logOdds).map((side, label) =>
      this.multilabel ? side * Math.abs(this.signs[label]) : Math.max(0, side),
    );
    return new Goal(signs, this.multilabel);
  }
}

/**
 * Returns the goal for a target.
 * @param {{labels: string[], multilabel: boolean}} model
 * @param {string[]} target Entries as in the page's URL, such as ["smiling=yes"] or ["cat"].
 */
export function goalOf({ labels, multilabel }, target) {
  if (!target.length) fail("No target was given: name at least one label.");
  // True or false, for each label that the target names.
  const wanted = words.parse(target, labels);
  const signs = labels.map((name) => {
    if (!Object.hasOwn(wanted, name)) return 0;
    return wanted[name] ? 1 : -1;
  });
  return new Goal(signs, multilabel);
}

/**
 * Returns the answers outside the goal that an edit should keep: +1 for a yes, -1 for a no, and 0
 * for each label that may change.
 * @param {Goal} goal
 * @param {Numbers} logOdds
 * @param {boolean} hold Whether to keep any. If it is false, every entry is 0.
 */
export function heldAnswers(goal, logOdds, hold) {
  return goal.otherAnswers(logOdds).map((side) => (hold ? side : 0));
}
