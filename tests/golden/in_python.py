"""Python's answers to the golden cases: one function for each group of `cases.json`."""

import json
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import torch
from known import problem_for
from PIL import Image

import xaidiff
from golden import FOLDER
from golden.tiny_models import tiny_bundle
from xaidiff.config import Settings
from xaidiff.faces.words import phrase, sentence
from xaidiff.images.framing import Framing, frame
from xaidiff.images.loading import load_image
from xaidiff.images.pixels import quantise, to_image, to_tensor, to_uint8
from xaidiff.images.region import Region, cut_region
from xaidiff.methods.editor import editor_request_signs
from xaidiff.methods.goal import Goal
from xaidiff.methods.noise import Noise, derive_seed
from xaidiff.methods.problem import line_search
from xaidiff.methods.pruning import find_seeds
from xaidiff.metrics.closeness import closeness
from xaidiff.metrics.evidence import rim_share
from xaidiff.metrics.verdict import ChangeMeasurements, verdict_on_change
from xaidiff.results import Change as FeatureChange
from xaidiff.target import describe_target, parse_target
from xaidiff.viz import words
from xaidiff.viz.drawing import difference_map

DECIMALS = 5  # that are stored of a number
REFUSAL_LENGTH = 16  # letters of an error's cause that must agree; the advice after them may differ


def answer(group, given):
    """Return Python's answer to a case as JSON values."""
    text = json.dumps(globals()[group](**given))
    return json.loads(text, parse_float=lambda number: round(float(number), DECIMALS))


def _picture(name):
    return Image.open(FOLDER / "pictures" / name).convert("RGB")


def _levels(image):
    """Return an image's size, and its red, green and blue levels pixel by pixel."""
    levels = np.asarray(image.convert("RGB")).flatten().tolist()
    return {"size": [image.height, image.width], "levels": levels}


def _row(values):
    return torch.tensor([values], dtype=torch.float32)


def goals(signs, multilabel, log_odds):
    goal = Goal(_row(signs), multilabel)
    log_odds = _row(log_odds)
    return {
        "is_met": bool(goal.is_met(log_odds)),
        "validity": float(goal.validity(log_odds)),
        "weakest": float(goal.weakest(log_odds)),
        "others": goal.other_labels(log_odds)[0].int().tolist(),
        "from_prediction": goal.from_prediction(log_odds).signs[0].int().tolist(),
    }


def targets(texts, labels, multilabel):
    target = parse_target(texts, labels, multilabel)
    goal = Goal.from_targets([target], SimpleNamespace(labels=labels, multilabel=multilabel))
    return {"signs": goal.signs[0].int().tolist(), "text": describe_target(target, multilabel)}


def editor_requests(signs, multilabel, log_odds, learned):
    editor = SimpleNamespace(columns=learned)
    models = SimpleNamespace(editor=editor, log_odds=lambda _: _row(log_odds))
    asked = editor_request_signs(models, Goal(_row(signs), multilabel), None)
    return None if asked is None else asked[0].int().tolist()


def seeded_noise(seed, stream, counts):
    """Return the first two and the last two numbers of each of several draws from one stream."""
    noise = Noise([derive_seed(seed, stream)], torch.device("cpu"))
    draws = [noise.normal(count)[0].tolist() for count in counts]
    return [draw[:2] + draw[-2:] for draw in draws]


def line_searches(polynomial, lam):
    """Search a path whose picture is one number, and whose log-odds are a polynomial of it."""
    models = SimpleNamespace(log_odds=lambda x: _row([np.polyval(polynomial, float(x))]))
    problem = problem_for(_row([0]), [1])
    return float(line_search(models, problem, lambda share: _row([share]), lam))


def pruning_parts(rows):
    """Return the pixels of each part, for a change whose size is written as digits from 0 to 9."""
    change = torch.tensor([[int(digit) / 9 for digit in row] for row in rows])
    return [part.flatten().nonzero()[:, 0].tolist() for part in find_seeds(change[None, None])]


def verdicts(survived, rise, mean_change, largest_change, is_too_far, is_visible_shape):
    change = ChangeMeasurements(
        survived, rise, mean_change, largest_change, is_too_far, is_visible_shape
    )
    return asdict(verdict_on_change(change))


def rounding(values):
    return to_uint8(quantise(_row(values)))[0].tolist()


def differences(picture, change):
    """Compare a picture with a copy whose first values have changed by these grey levels."""
    before = to_tensor(_picture(picture))
    after = before.clone()
    after.view(-1)[: len(change)] += torch.tensor(change) / 127.5
    image, gain = difference_map(to_image(after), to_image(before))
    return {"closeness": closeness(after, before), "gain": gain, "map": _levels(image)}


def rim_shares(size):
    return rim_share(np.sin(np.arange(size[0] * size[1])).reshape(size))


def loading(picture, as_stored):
    try:
        return _levels(load_image(FOLDER / "pictures" / picture, None if as_stored else "white"))
    except xaidiff.InputError as error:
        return str(error).partition(f"{picture} ")[2][:REFUSAL_LENGTH]


def framing(picture, options, channels, align):
    # JSON has lists where `Framing` takes tuples.
    options = {key: tuple(v) if isinstance(v, list) else v for key, v in options.items()}
    try:
        framed = frame(_picture(picture), Framing(**options), channels, None if align else False)
    except xaidiff.InputError as error:
        return str(error)
    return _levels(framed.image)


def cutting(picture, centre, top_side, size):
    region = Region.square(complex(*centre), complex(*top_side))
    return _levels(cut_region(_picture(picture), region, tuple(size)))


def change_wording(changes, holds_labels):
    phrases = [
        phrase(change["feature"], change["amount"], holds_labels and change["log_odds"] <= 0)
        for change in changes
    ]
    example = SimpleNamespace(changes=[FeatureChange(**change) for change in changes])
    return {"sentence": sentence(phrases), "earnings": words.earnings(example)}


def result_wording(settings, multilabel, found_by, example):
    example = SimpleNamespace(**example, found_by=found_by)
    example.verdict = example.verdict and SimpleNamespace(**example.verdict)
    result = SimpleNamespace(settings=Settings(**settings), multilabel=multilabel, mask=None)
    result.original = result.counterfactual = example
    metrics = words.metrics(example, result.settings)
    return {
        "says": words.says(result, example),
        "remarks": list(filter(None, [words.side_effects(example), words.origin(example)])),
        "metrics": [f"{metric.title} {metric.value} {metric.unit}" for metric in metrics],
        "caption": words.caption(result),
    }


def explanations(model, picture, target, lam, seed):
    """Explain a picture with a tiny model, and return what is measured of each example."""
    explainer = xaidiff.Explainer.from_bundle(tiny_bundle(model), "cpu")
    result = explainer.explain(FOLDER / "pictures" / picture, target=target, lam=lam, seed=seed)
    measured = {}
    for kind in ("original", "counterfactual", "affirmative", "adversarial"):
        example = getattr(result, kind)
        measured[kind] = {
            "probabilities": example.probabilities,
            "validity": example.validity,
            "closeness": example.closeness,
            "fidelity": example.fidelity,
            "labelled_as": example.labelled_as,
            "verdict": example.verdict and example.verdict.kind,
            "found_by": example.found_by,
        }
    evidence = result.counterfactual.evidence
    return measured | {"evidence_by_row": evidence.sum(1).tolist()}
