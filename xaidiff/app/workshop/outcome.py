"""Say in sentences what a run of the web page's "Your model" tab has found.

A *run* is one execution of an xaidiff command on the user's classifier. "check" tests its settings,
"audit" finds the *reasons* that it relies on, "repair" fine-tunes a copy to ignore some of them,
and "fit" trains an *editor*, a network that edits images until the classifier's answer changes.

The sentences come from the run's files and from its log, so that runs of earlier releases have them
too. Each passes through `in_tab_words`, which replaces flags by the labels of the tab's controls.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from xaidiff.app.workshop.form import FIELDS, STEPS
from xaidiff.app.workshop.run import Run
from xaidiff.app.workshop.wording import in_tab_words
from xaidiff.app.workshop.work_folder import format_time
from xaidiff.auditing.store import SUMMARY_FILE
from xaidiff.io.output import read_our_record

# Only "good" says that something is right. "plain" is for a fact that is neither good nor bad.
Tone = Literal["good", "plain", "doubtful", "bad"]

_TONES_OF_FINDINGS: dict[str, Tone] = {
    "FAIL": "bad",
    "warn": "doubtful",
    "ok": "good",
    "note": "plain",
}
# How the conclusion of a repair may begin, with its verdict. The first that fits counts.
_REPAIR_VERDICTS: dict[str, tuple[str, Tone]] = {
    "The model got better": ("better", "good"),
    "The model got worse": ("did harm", "bad"),
    "The model got no better": ("no better", "doubtful"),
    "The repair did harm": ("did harm", "bad"),
    "The repair helped on average": ("harmed some groups", "doubtful"),
    "Your test images cannot tell": ("no clear gain", "doubtful"),
    "This repair is unverified": ("unverified", "doubtful"),
    # An earlier release concluded this from the images that it had trained on.
    "The model relies": ("unverified", "doubtful"),
}
# The last line of a log, as `xaidiff.utils.progress` writes it.
_PROGRESS = re.compile(r"^(.+): (\d+)%, ([\d:]+) left\s*\Z", re.MULTILINE)


class Line(NamedTuple):
    """A sentence or two of an outcome."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Outcome:
    """What the tab says of one run."""

    verdict: str  # a word or two, for the list of runs
    tone: Tone
    headline: str
    lines: Sequence[Line] = ()
    percent: int | None = None  # of the present stage, while the run goes on and reports that


def title(run: Run) -> str:
    """Return a run's title, which names its model and its images, and a repair's reasons."""
    text = f"{run.step.capitalize()} of {run.record['title']}"
    # A reason's description ends with the answer that it speaks for.
    reasons = [words.partition(" speaks for")[0].rstrip(",.") for words in run.record["unwanted"]]
    if reasons:
        text += ", to ignore " + " and ".join(f"“{reason}”" for reason in reasons)
    return text


def list_entry(run: Run) -> str:
    """Return a run's line in the list of runs."""
    return f"{title(run)}: {outcome_of(run).verdict} ({format_time(run)})"


def outcome_of(run: Run) -> Outcome:
    """Return how far the run has come, or how it ended."""
    state = run.state()
    log = run.log()
    if state == "running":
        return _progress(log)
    if state == "stopping":
        return Outcome("stopping", "plain", "Stopping. What can be kept is being saved.")
    if state == "stopped":
        return Outcome("stopped", "doubtful", f"This {run.step} was stopped.", _way_on(run))
    if state == "cut off":
        return _cut_off(run, log)
    if errors := re.findall(r"^xaidiff: error: (.+)", log, re.MULTILINE):
        return Outcome("failed", "bad", f"This {run.step} failed.", [_line(errors[-1])])
    if run.step == "check":
        return _check_outcome(log)
    if state == "failed":
        return _cut_off(run, log)
    if run.step == "audit":
        return _audit_outcome(run)
    return _repair_outcome(log) if run.step == "repair" else _fit_outcome(log)


def _line(message: str, tone: Tone = "plain") -> Line:
    return Line(in_tab_words(message), tone)


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def _progress(log: str) -> Outcome:
    # A fit prints its scores between the lines of progress.
    progress = _PROGRESS.search(re.sub(r".* images; val .*\n", "", log[-2000:]))
    if not progress:
        return Outcome("working", "plain", "Working…")
    stage, percent, time_left = progress.groups()
    return Outcome("working", "plain", f"{stage}: {time_left} left.", percent=int(percent))


def _way_on(run: Run) -> list[Line]:
    """Say how to go on with a run that did not reach its end."""
    if run.step == "audit":
        return [Line("“Continue” takes it up again, with the same settings.")]
    if run.step == "fit":
        return [Line("“Fit further” goes on from its last save.")]
    return [Line(f"Press “{STEPS[run.step]}” to start it again.")]


def _cut_off(run: Run, log: str) -> Outcome:
    """Describe a run that ended with no message of its own."""
    if "Traceback (most recent call last)" in log:
        cause = f"It met an unexpected error: {log.strip().splitlines()[-1]}"
    else:
        cause = (
            "Its process ended early. The machine may have run out of memory, or been shut down."
        )
    return Outcome("failed", "bad", f"This {run.step} failed.", [Line(cause), *_way_on(run)])


def _check_outcome(log: str) -> Outcome:
    """List a check's findings, the gravest first."""
    lines = []
    for status, tone in _TONES_OF_FINDINGS.items():
        for name, detail in re.findall(rf"^{status} +(.+?): (.+)", log, re.MULTILINE):
            lines.append(Line(f"{name.capitalize()}: {in_tab_words(detail)}", tone))
    problems = sum(line.tone == "bad" for line in lines)
    doubts = sum(line.tone == "doubtful" for line in lines)
    if problems:
        return Outcome("failed", "bad", f"The check found {_count(problems, 'problem')}.", lines)
    if doubts:
        verdict = f"passed, with {_count(doubts, 'doubt')}"
        return Outcome(verdict, "doubtful", f"The check {verdict}.", lines)
    return Outcome("passed", "good", "The check found no mistake in the settings.", lines)


def _audit_outcome(run: Run) -> Outcome:
    """Give an audit's summary. An audit of an earlier release has none."""
    summary = read_our_record(run.path() / SUMMARY_FILE, "summary")
    lines = [_line(text) for key in ("summary", "notes") for text in summary.get(key, [])]
    verdict = _count(len(run.reasons()), "reason")
    return Outcome(verdict, "plain", f"The audit found {verdict}.", lines)


def _repair_outcome(log: str) -> Outcome:
    """Give the conclusion that a repair printed, and the lines after it."""
    for beginning, (verdict, tone) in _REPAIR_VERDICTS.items():
        printed = re.search(rf"^({beginning}.*?\.)(?: |$)(.*?)(?:^Report: |\Z)", log, re.M | re.S)
        if printed:
            lines = [_line(text) for text in printed[2].splitlines() if text]
            if verdict == "unverified":
                lines.append(Line("To measure a repair, give it a “Test folder”."))
            return Outcome(verdict, tone, in_tab_words(printed[1]), lines)
    return Outcome("finished", "plain", "The repair has finished. Its report says how it went.")


def _fit_outcome(log: str) -> Outcome:
    """Say whether the editor is good enough, and which labels it could not learn."""
    lines = [_line(text, "doubtful") for text in re.findall(r"^Not fitted: .+", log, re.MULTILINE)]
    readiness = re.search(r"^The editor is (ready|not ready): .+", log, re.MULTILINE)
    if not readiness:
        return Outcome("finished", "plain", "The fit has finished.", lines)
    verdict, headline = readiness[1], readiness[0].partition(". ")[0].rstrip(".") + "."
    if minutes := re.search(r"--minutes (\d+)", readiness[0]):
        advice = f"Set “{FIELDS['minutes']}” to {minutes[1]} and press “Fit further”"
        lines.append(Line(f"{advice}, to about double its training."))
    return Outcome(verdict, "good" if verdict == "ready" else "doubtful", headline, lines)
