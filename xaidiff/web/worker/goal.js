// `methods/goal.py`. Here and elsewhere, `margins` are the classifier's log-odds of each label.
import * as words from "./words.js";
import { fail } from "./errors.js";
import { argmax, sigmoid, sum } from "./numbers.js";

/** What an edit should make the classifier say. */
export class Goal {
  /**
   * @param {number[]} signs +1 for a label that is wanted, -1 for one that is not, and else 0.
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
   * @param {Numbers} margins
   */
  decide(margins) {
    const best = argmax(margins);
    return Array.from(margins, (margin, label) => {
      const isGiven = this.multilabel ? margin > 0 : label === best;
      return isGiven ? 1 : -1;
    });
  }

  /**
   * Returns the log-odds of the wanted answer, for each named label.
   * @param {Numbers} margins
   */
  odds(margins) {
    return this.named.map((label) => this.signs[label] * margins[label]);
  }

  /** @param {Numbers} margins */
  weakest(margins) {
    return Math.min(...this.odds(margins));
  }

  /**
   * Returns the mean probability of the wanted answers.
   * @param {Numbers} margins
   */
  validity(margins) {
    return sum(this.odds(margins).map(sigmoid)) / this.named.length;
  }

  /** @param {Numbers} margins */
  met(margins) {
    return this.odds(this.decide(margins)).every((side) => side > 0);
  }

  /**
   * Returns the answers for the labels that the goal does not name, and 0 for those that it does.
   * @param {Numbers} margins
   */
  others(margins) {
    const isOther = this.signs.map((sign) => this.multilabel && !sign);
    return this.decide(margins).map((side, label) => (isOther[label] ? side : 0));
  }

  /**
   * Returns the goal that these margins meet: the same labels, with the classifier's own answers.
   * @param {Numbers} margins
   */
  fromPrediction(margins) {
    const signs = this.decide(margins).map((side, label) =>
      this.multilabel ? side * Math.abs(this.signs[label]) : Math.max(0, side),
    );
    return new Goal(signs, this.multilabel);
  }
}

/**
 * @param {{labels: string[], multilabel: boolean}} model
 * @param {string[]} target As a link writes it, such as ["smiling=yes"].
 */
export function goalOf({ labels, multilabel }, target) {
  if (!target.length) fail("No target was given: name at least one label.");
  const wanted = words.parse(target, labels);
  const signs = labels.map((name) => {
    if (!Object.hasOwn(wanted, name)) return 0;
    return wanted[name] ? 1 : -1;
  });
  return new Goal(signs, multilabel);
}

/**
 * Returns the answers that an edit should keep, with 0 for each label that is free.
 * @param {Goal} goal
 * @param {Numbers} margins
 * @param {boolean} hold Whether the other labels are held at all.
 */
export const heldAnswers = (goal, margins, hold) =>
  goal.others(margins).map((side) => side * Number(hold));
