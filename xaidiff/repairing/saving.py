"""Write what a repair produces: the model's folder, its model card, and a report.

A *repair* fine-tunes a copy of a classifier to ignore some of its *reasons*, which are things that
it was found to rely on. The output folder is a *bundle* (xaidiff's own format for a classifier and
the generative networks that explain it by editing images), with two more files for plain PyTorch.
The folder is meant to be shared. The HTML report shows the user's images, so it is written beside
the folder, and not inside it.

Training takes a while, so `repairing.repair` first checks that it will be able to save, with
`claim_output` and `rehearse_saving`. After the training, a failed write must not lose the model.

`original` is the bundle before the repair, and `unwanted` lists the reasons to ignore. A reason's
`words` is a sentence that describes it. An `Outcome` holds the measurements of the repair's effect.
`REPAIR_REPORT` is the suffix that is added to the folder's name to name the report.
"""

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
from xaidiff.io.output import (
    REPAIR_REPORT,
    check_overwrite,
    is_our_report,
    path_beside,
    trial_folder,
)
from xaidiff.models.bundle import Bundle
from xaidiff.models.saving import write_bundle
from xaidiff.repairing.exporting import export_program, weights_by_original_name
from xaidiff.repairing.outcome import Outcome
from xaidiff.utils.shell import option, shell_line
from xaidiff.viz import markdown
from xaidiff.viz.html import render

_WEIGHTS_FILE = "weights.safetensors"
_PROGRAM_FILE = "model.pt2"
_CARD_TEMPLATE = """# A repaired classifier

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
    """Return the repaired model's README, in Markdown.

    It keeps the original card's YAML front matter, which holds the licence, and ends with that
    card's text. `summary` holds paragraphs of plain text on the repair's result.
    """
    classifier = original.classifier
    front_matter, original_text = split_front_matter(classifier.card)
    audit_command = f"xaidiff audit FOLDER --out DIR --classifier {_PROGRAM_FILE}"
    # `classifier.flags()` gives the command-line options, such as the labels and the normalisation,
    # with which xaidiff opens the exported network.
    card = front_matter + _CARD_TEMPLATE.format(
        model=markdown.escape_markdown(original.name),
        reasons="\n".join(f"- {markdown.escape_markdown(reason.words)}" for reason in unwanted),
        summary="\n\n".join(markdown.escape_markdown(paragraph) for paragraph in summary),
        command=markdown.inline_code(f"{audit_command} {shell_line(*classifier.flags())}"),
    )
    if original_text:
        card += f"\n## The original's card\n\n{original_text}"
    return card


def claim_output(out: Path) -> None:
    """Raise an `InputError` unless `out` is new or empty, and the report can go beside it."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty, and a repair replaces nothing. Choose another.")
    report_path = path_beside(out, REPAIR_REPORT)
    if not os.access(report_path.parent, os.W_OK):
        raise InputError(
            f"The report goes beside {out}, and {report_path.parent} is not writable. Name a "
            f"folder inside it, as with {option('--out', out / 'repaired')}"
        )
    if not is_our_report(report_path, "Repair of "):
        # This raises if a file has the report's name. An earlier repair's report may be replaced.
        check_overwrite(report_path.parent, [report_path.name], (), "repair")


def _write_model(bundle: Bundle, folder: Path) -> None:
    """Write the bundle, together with its classifier's two files for plain PyTorch."""
    classifier = bundle.classifier
    extra_files = {
        _PROGRAM_FILE: export_program(classifier),
        _WEIGHTS_FILE: save(weights_by_original_name(classifier.network)),
    }
    write_bundle(bundle, folder, extra_files)


def rehearse_saving(bundle: Bundle, out: Path) -> None:
    """Save the unrepaired model to a scratch folder, to find any fault before the training."""
    with trial_folder(out) as scratch:
        _write_model(bundle, scratch)


def save_model(bundle: Bundle, out: Path) -> None:
    """Write the repaired model to `out`.

    Raises:
        InputError: Writing to `out` failed. The model was then written to the system's temporary
            folder, and the message says where.
    """
    try:
        _write_model(bundle, out)
    except InputError as error:
        rescue_folder = Path(tempfile.mkdtemp(prefix="xaidiff-repair-"))
        _write_model(bundle, rescue_folder)
        raise InputError(f"{error} The repaired model is in {rescue_folder} instead.") from error


def write_report(
    original: Bundle, unwanted: Sequence[Reason], outcome: Outcome, out: Path
) -> Path | None:
    """Write the report beside the folder `out`, from the template `viz/templates/repair.html`.

    Returns:
        The report's path, or None if it cannot be written. Such a failure is printed and not
        raised, because the model has been saved already.
    """
    # A multilabel classifier has independent yes/no labels, and so no competing classes.
    classes = () if original.classifier.multilabel else original.classifier.labels
    page = render(
        "repair", model=original.name, unwanted=unwanted, outcome=outcome, classes=classes
    )
    path = path_beside(out, REPAIR_REPORT)
    try:
        write_bytes(path, page.encode(errors="backslashreplace"))  # names need not be valid Unicode
    except InputError as error:
        print(f"The model was saved, but not its report. {error}", file=sys.stderr)
        return None
    return path
