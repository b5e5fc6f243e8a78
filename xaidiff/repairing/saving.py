"""A repair's folder, its model card, and its report beside the folder."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import save

from xaidiff.auditing.reasons.record import Reason
from xaidiff.errors import InputError
from xaidiff.io.files import write_bytes
from xaidiff.io.model_cards import split_front_matter
from xaidiff.io.output import REPAIR_REPORT, beside, claim, is_our_report, trial_folder
from xaidiff.models.bundle import Bundle
from xaidiff.models.saving import write_bundle
from xaidiff.repairing.exporting import export, own_weights
from xaidiff.repairing.judging import Outcome
from xaidiff.utils.shell import option, shell_line
from xaidiff.viz import markdown
from xaidiff.viz.html import render

WEIGHTS, MODEL = "weights.safetensors", "model.pt2"
_CARD = """# A repaired classifier

`xaidiff repair` fine-tuned a copy of {model} to ignore:

{reasons}

{summary}

In the folder that `xaidiff repair` wrote:

- `model.pt2` is the network, from `torch.export`. It takes what the original took:
  {command}
- `weights.safetensors` has the same weights under the original's names, for `load_state_dict`.
- The folder is also a bundle for `--model`.

The terms of use of the original and of the training images still apply.
"""


def model_card(original: Bundle, unwanted: Sequence[Reason], summary: Sequence[str]) -> str:
    """It keeps the original's card, and with its front matter the licence."""
    classifier = original.classifier
    front_matter, text = split_front_matter(classifier.card)
    audit = "xaidiff audit FOLDER --out DIR --classifier model.pt2"
    card = _CARD.format(
        model=markdown.escaped(original.name),
        reasons="\n".join(f"- {markdown.escaped(reason.words)}" for reason in unwanted),
        summary="\n\n".join(map(markdown.escaped, summary)),
        command=markdown.code(f"{audit} {shell_line(*classifier.flags())}"),
    )
    return front_matter + card + (f"\n## The original's card\n\n{text}" if text else "")


def _write_model(bundle: Bundle, folder: Path) -> None:
    classifier = bundle.classifier
    more = {MODEL: export(classifier), WEIGHTS: save(own_weights(classifier.network))}
    write_bundle(bundle, folder, more)


def claim_output(out: Path) -> None:
    """Fail unless the folder is new or empty, and the report can be written beside it."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty, and a repair replaces nothing. Choose another.")
    report = beside(out, REPAIR_REPORT)
    if not os.access(report.parent, os.W_OK):
        raise InputError(
            f"The report goes beside {out}, and {report.parent} is not writable. Name a folder "
            f"inside it, as with {option('--out', out / 'repaired')}"
        )
    if not is_our_report(report, "Repair of "):
        claim(report.parent, [report.name], (), "repair")


def try_saving(bundle: Bundle, out: Path) -> None:
    """Save the model as it is and discard that, so that a save fails before the training."""
    with trial_folder(out) as scratch:
        _write_model(bundle, scratch)


def save_model(bundle: Bundle, out: Path) -> None:
    """If that fails even so, the model goes to the system's temporary folder."""
    try:
        _write_model(bundle, out)
    except InputError as error:
        _write_model(bundle, rescue := Path(tempfile.mkdtemp(prefix="xaidiff-repair-")))
        raise InputError(f"{error} The repaired model is in {rescue} instead.") from error


def write_report(
    original: Bundle, unwanted: Sequence[Reason], outcome: Outcome, out: Path
) -> Path | None:
    """Returns its path, or None if it cannot be written. The model is safe by then."""
    classes = () if original.classifier.multilabel else original.classifier.labels
    page = render(
        "repair", model=original.name, unwanted=unwanted, outcome=outcome, classes=classes
    )
    try:
        write_bytes(path := beside(out, REPAIR_REPORT), page.encode(errors="backslashreplace"))
    except InputError as error:
        print(f"The model was saved, but not its report. {error}", file=sys.stderr)
        return None
    return path
