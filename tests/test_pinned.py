"""What earlier releases offered and gave. `python tests/test_pinned.py` pins today's."""

import inspect
import json

import pytest
from known import FILES, ROOT, gaussian_prior, grey, halves, pixels

import xaidiff
from xaidiff.cli import build_parser

PINS = FILES / "pinned.json"
PLAIN, WITH_GLASSES = (FILES / "pinned" / f"{name}_glasses.jpg" for name in ("without", "with"))
FOUR = ROOT / "assets" / "digits" / "4.png"
# The fast sampler's thresholds amplify a real network's rounding, which differs between CPUs.
CASES = {
    "fast": ("linear", grey(), {"target": "top", "ablations": True}),
    "fast, l2": ("linear", grey(), {"target": "top", "distance": "l2", "lam": 0.7, "seed": 5}),
    "fast, off": ("linear", grey(170), {"target": ["top=no", "bottom=no"]}),
    "paper": ("digits", FOUR, {"target": "9", "ablations": True, "method": "paper", "steps": 20}),
    "editor, on": ("faces-128", PLAIN, {"target": "eyeglasses=yes", "seed": 3}),
    "editor, off": ("faces-128", WITH_GLASSES, {"target": "eyeglasses=no", "lam": 0.7}),
    "editor, two labels": ("faces", PLAIN, {"target": ["eyeglasses=yes", "blond=yes"]}),
}
KINDS = ("counterfactual", "affirmative", "adversarial", "without_closeness", "without_validity")
# These classes also have members for xaidiff's own modules, which are free to change.
PUBLIC_MEMBERS = {
    "Explainer": [
        *("assess", "classifier", "explain", "fit", "generations"),
        *("labels", "predict", "prior", "save", "sweep"),
    ],
    "Classifier": [
        *("from_file", "from_function", "from_pretrained", "from_text", "as_module"),
        *("labels", "mirror", "multilabel", "size"),
    ],
    "prior": ["channels", "examples", "size"],
}
LOADER_ARGUMENTS = ("floor", "output", "alone", "header", "card")


def measured(case):
    model, photo, options = CASES[case]
    linear = xaidiff.Classifier(halves(), labels=["top", "bottom"], multilabel=True, size=16)
    explainer = (
        xaidiff.Explainer(classifier=linear, prior=gaussian_prior(), device="cpu")
        if model == "linear"
        else xaidiff.load(model, device="cpu")
    )
    options = options | {"method": "editor"} if case.startswith("editor") else options
    result = explainer.explain(photo, **options)
    examples = {kind: getattr(result, kind) for kind in KINDS}
    figures = {
        f"{kind} {metric}": round(getattr(example, metric), 3)
        for kind, example in examples.items()
        for metric in ("closeness", "validity", "fidelity")
        if example
    }
    if case.startswith("editor"):
        assert result.counterfactual.found_by == "editor"
        figures |= change_by_cell(result)
    return figures


def change_by_cell(result):
    """The counterfactual's mean change in each cell of a 4 by 4 grid, in tens of grey levels."""
    change = pixels(result.counterfactual.image) - pixels(result.original.image)
    cells = change.reshape(4, len(change) // 4, 4, -1).mean((1, 3)).flatten()
    return {f"cell {index}": round(value / 10, 3) for index, value in enumerate(cells.tolist())}


def interface():
    """One line for each flag, public name and parameter, with its default."""
    lines = []
    for name, parser in build_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                lines.append(f"xaidiff {name} {flag}={action.default} {action.required=}")
                lines += [f"xaidiff {name} {flag} {choice}" for choice in action.choices or ()]
    explainer = xaidiff.load("digits", device="cpu")
    result = explainer.explain(FOUR, target="9", steps=2)
    parts = explainer, explainer.classifier, result, result.counterfactual, result.settings
    owners = {type(part).__name__: part for part in parts} | {"prior": explainer.prior}
    for title, owner in {"xaidiff": xaidiff, **owners}.items():
        for name in PUBLIC_MEMBERS.get(title) or dir(owner):
            if name.startswith("_"):
                continue
            lines.append(f"{title}.{name}")
            if callable(member := getattr(owner, name)) and not name.endswith("Error"):
                for p in inspect.signature(member).parameters.values():
                    if name == "Classifier" and p.name in LOADER_ARGUMENTS:
                        continue
                    default = "" if p.default is p.empty else f"={p.default!r}"
                    lines.append(f"{title}.{name}({p.name}{default}) {p.kind.name.lower()}")
    return [line.replace("action.", "") for line in lines]


@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_what_it_gave(case):
    pinned = json.loads(PINS.read_text())["results"][case]
    assert measured(case) == pytest.approx(pinned, rel=0.02, abs=0.02)  # CPUs round differently


def test_nothing_public_has_gone():
    assert set(json.loads(PINS.read_text())["interface"]) - set(interface()) == set()


if __name__ == "__main__":
    pins = {"results": {case: measured(case) for case in CASES}, "interface": interface()}
    PINS.write_text(json.dumps(pins, indent=1) + "\n")
