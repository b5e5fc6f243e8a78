"""A model as the browser gets it: a graph of each step's Python, and the loops' constants."""

import hashlib
import sys
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from xaidiff.classifier import Classifier, probes
from xaidiff.errors import InputError, first_line
from xaidiff.faces.redrawing import BORROWED, face_networks
from xaidiff.images import blazeface, face_detector, pasting
from xaidiff.images.zoom import Zoom, texture_kept
from xaidiff.loaders.onnx_network import OnnxNetwork
from xaidiff.loaders.outputs import scores_to_log_odds
from xaidiff.methods import pruning
from xaidiff.methods.adversarial import ascended
from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import Problem
from xaidiff.metrics import saliency
from xaidiff.metrics.evidence import balanced
from xaidiff.metrics.extent import is_too_far, is_visible_shape
from xaidiff.metrics.fidelity import fidelity, fidelity_noise
from xaidiff.metrics.verdict import views_in_any_colour
from xaidiff.models.bundle import Bundle, read_bundle
from xaidiff.models.networks.denoiser import NoPrior
from xaidiff.models.networks.editor import STYLES, EditRequest, FittedEditor
from xaidiff.models.on_device import Models
from xaidiff.pipeline.enlarging import SIDE
from xaidiff.utils.memory import is_out_of_memory
from xaidiff.viz.drawing import smoothed
from xaidiff.web.cache import cache_folder, store
from xaidiff.web.face_graphs import face_graphs
from xaidiff.web.packages import packed
from xaidiff.web.tracing import exported


def _contiguous(classifier: Classifier) -> Classifier:
    """Return a copy for exporting, since ONNX cannot follow a pool's channels last."""
    classifier = Classifier(classifier.network, **classifier.arguments())
    for tensor in classifier.network.parameters():
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return classifier


def _read(classifier: Classifier, scores: Tensor) -> Tensor:
    return scores_to_log_odds(
        scores, classifier.labels, classifier.output_kind, classifier.multilabel
    )


def _margins_graph(classifier: Classifier, x: Tensor) -> str:
    return exported(lambda x: _read(classifier, classifier.outputs(x)), x=x)


def _classifier_graphs(classifier: Classifier, x: Tensor) -> dict[str, str]:
    """An ONNX model goes as it is, between a graph for its input and one for its scores."""
    classifier = _contiguous(classifier)
    network, weights = classifier.network, torch.eye(1, len(classifier.labels))

    def prepare(x: Tensor) -> Tensor:
        batch = classifier.prepare(x).repeat(network.batch or 1, 1, 1, 1)  # type: ignore[arg-type]
        return batch.permute(0, 2, 3, 1) if network.channels_last else batch

    def gradient(x: Tensor, weights: Tensor) -> Tensor:
        margins = classifier.guiding_log_odds(x := x.detach().requires_grad_())
        return torch.autograd.grad((weights * margins).sum(), x)[0]

    def grad_cam(x: Tensor, weights: Tensor) -> Tensor | None:
        x = x.detach().requires_grad_()
        return saliency.grad_cam(lambda x: weights * classifier.guiding_log_odds(x), x)

    if isinstance(network, OnnxNetwork):
        data = network.without_notes()
        name = f"models/{hashlib.sha256(data).hexdigest()[:16]}.bin"
        store(name, packed(data))
        scores = exported(lambda scores: _read(classifier, scores), scores=classifier.outputs(x))
        return {"prepare": exported(prepare, x=x), "network": name, "read": scores}
    graphs = {"margins": _margins_graph(classifier, x)}
    try:
        graphs["gradient"] = exported(gradient, x=x, weights=weights)
        clear = [each for each in (weights, -weights) if grad_cam(x, each) is not None]
        if clear:
            graphs["gradCam"] = exported(grad_cam, True, x=x, weights=clear[0])
    except Exception as error:  # whatever the model's own operations raise
        if isinstance(error.__cause__ or error, OSError) or is_out_of_memory(error):
            raise  # the machine failed, and not the model
        lost = "Grad-CAM" if "gradient" in graphs else "adversarial example and no saliency maps"
        cause = first_line(error.__cause__ or error)
        print(
            f"The site will have no {lost}. The gradient's export failed: {cause}", file=sys.stderr
        )
    return graphs


def _edit_graph(editor: FittedEditor, x: Tensor) -> str:
    asks = torch.ones(1, len(editor.columns))
    ask = EditRequest(asks, asks, torch.ones(1, STYLES), torch.ones(1, 1, *editor.size))
    return exported(
        lambda x, *ask: editor.edited(x, EditRequest(*ask)), False, x=x, **ask._asdict()
    )


def _editor_graphs(models: Models, x: Tensor, z: Tensor) -> dict[str, str]:
    editor, multilabel = models.editor, models.classifier.multilabel
    assert editor is not None
    signs = torch.ones(1, len(models.classifier.labels))
    seeds = pruning.change_map(x, z).repeat(pruning.PRUNING.max_parts, 1, 1, 1)
    margins = signs.repeat(1 + len(pruning.trials(x, z, seeds)), 1)

    def pruning_with(models: Models) -> str:
        def prune(x: Tensor, signs: Tensor, held: Tensor, mask: Tensor, *rest: Tensor) -> Tensor:
            problem = Problem(x, Goal(signs, multilabel), held, 0, 0, mask=mask)
            return pruning.pruned(models, problem, *rest)

        weighed = {"edited": z, "seeds": seeds, "margins": margins, "image": z}
        return exported(prune, False, x=x, signs=signs, held=signs, mask=x[:, :1], **weighed)

    return {
        "edit": _edit_graph(editor, x),
        "changeMap": exported(pruning.change_map, x=x, edited=z),
        "trials": exported(pruning.trials, x=x, edited=z, seeds=seeds),
        "prune": pruning_with(models),
        "pruneQuickly": pruning_with(replace(models, fine=None)),
    }


def _kind_of_change(x: Tensor, z: Tensor) -> Tensor:
    return torch.stack([is_too_far(x, z), is_visible_shape(x, z)]).float()


def _measuring_graphs(models: Models, x: Tensor, z: Tensor) -> dict[str, str]:
    """A model with no prior borrows the face priors, which measure the aligned face."""
    priors = face_networks() if isinstance(models.prior, NoPrior) else models
    measured = x if priors is models else _example_pair(read_bundle(BORROWED))[0]
    noise = z.expand(-1, priors.prior.channels, -1, -1)

    def measure(x: Tensor, noise: Tensor) -> Tensor:
        return fidelity(priors, x, noise)

    return {
        "ascend": exported(ascended, x=x, gradient=z, length=torch.ones(1)),
        "fidelity": exported(measure, x=measured, noise=fidelity_noise(measured)),
        "change": exported(_kind_of_change, x=x, z=z),
        "views": exported(lambda x, noise: views_in_any_colour(priors, x, noise), x=x, noise=noise),
        "balance": exported(balanced, found=x[0, 0], size=x[0, 0], gained=torch.ones(1)),
        "smooth": exported(smoothed, values=x[0, 0]),
    }


def _enlarging_graphs(models: Models, x: Tensor, z: Tensor, large: Tensor) -> dict[str, str]:
    def guess(large: Tensor, small: Tensor) -> Tensor:
        """What `Zoom` works out once for a photo."""
        steps = Zoom(large, small, models.upscaler)._steps  # noqa: SLF001
        return torch.cat([step._guessed.flatten() for step in steps])  # noqa: SLF001

    def sharpen(large: Tensor, small: Tensor, guessed: Tensor, z: Tensor) -> Tensor:
        steps = (zoom := Zoom(large, small, models.upscaler))._steps  # noqa: SLF001
        for step, part in zip(steps, guessed.split([s.large.numel() for s in steps]), strict=True):
            vars(step)["_guessed"] = part.view_as(step.large)
        return zoom.fine(z)

    def spread(photo: Tensor, before: Tensor, after: Tensor, start: Tensor) -> Tensor:
        return pasting.spread(photo, before, after, start, pasting.PASTING.sweeps_per_run)

    around, colour = torch.ones(1, 3, pasting.AROUND, pasting.AROUND), x.expand(-1, 3, -1, -1)
    return {
        "guess": exported(guess, True, large=large, small=x),
        "sharpen": exported(sharpen, True, large=large, small=x, guessed=guess(large, x), z=z),
        "rough": exported(lambda *a: Zoom(*a[:2]).rough(a[2]), large=large, small=x, z=z),
        "texture": exported(texture_kept, x=x, z=z),
        "spread": exported(spread, photo=around, before=colour, after=colour, start=around),
    }


def _detect(x: Tensor) -> tuple[Tensor, Tensor]:
    scores, points = face_detector._detector()(x)  # noqa: SLF001
    return scores, torch.view_as_real(points)


def _example_pair(bundle: Bundle) -> tuple[Tensor, Tensor]:
    """Return two pictures that differ everywhere, so that no shortcut is traced."""
    x = probes(bundle.denoiser.channels, bundle.image_size)[-2:-1]
    return x, torch.where(x > 0, x - 1, x + 1)


def _large_example(bundle: Bundle) -> Tensor:
    height, width = (
        round(side * max(1, SIDE / max(bundle.image_size))) for side in bundle.image_size
    )
    return probes(bundle.denoiser.channels, (height, width))[-1:]


def _borrowed_graphs() -> dict[str, str]:
    """Return what the face model uses of `faces-128`. A site with that model shares the files."""
    bundle, models = read_bundle(BORROWED), face_networks()
    assert models.editor is not None
    x, z = _example_pair(bundle)
    graphs = _enlarging_graphs(models, x, z, _large_example(bundle))
    graphs = {name: graphs[name] for name in ("guess", "sharpen", "rough")}
    graphs["margins"] = _margins_graph(_contiguous(bundle.classifier), x)
    graphs["edit"] = _edit_graph(models.editor, x)
    return {f"borrowed.{name}": path for name, path in graphs.items()}


def export_model(bundle: Bundle) -> dict[str, Any]:
    """What the scripts need to know of a model. Its graphs are then in the cache."""
    models, classifier = Models.of(bundle), bundle.classifier
    editor, borrows_priors = models.editor, isinstance(models.prior, NoPrior)
    (x, z), large = _example_pair(bundle), _large_example(bundle)
    try:
        graphs = _classifier_graphs(classifier, x)
    except Exception as error:  # whatever the model's own operations raise
        cause = first_line(error.__cause__ or error)
        raise InputError(f"The classifier of {bundle.name} cannot be exported: {cause}") from error
    graphs |= _measuring_graphs(models, x, z) | _enlarging_graphs(models, x, z, large)
    if editor:
        graphs |= _editor_graphs(models, x, z)
    if bundle.prefers_features:
        steps = face_graphs(x, large, borrows_priors)
        graphs |= _borrowed_graphs() | {f"face.{name}": path for name, path in steps.items()}
    if bundle.framing == "face" or bundle.prefers_features:
        graphs["detect"] = exported(_detect, x=probes(3, (blazeface.SIZE,) * 2)[-1:])
    sides = torch.cat([eye := torch.eye(len(classifier.labels)), -eye])
    return {
        "graphs": {k: [path, (cache_folder() / path).stat().st_size] for k, path in graphs.items()},
        "name": bundle.name,
        "labels": classifier.labels,
        "multilabel": classifier.multilabel,
        "output": classifier.output,
        "framing": asdict(classifier.framing),
        "channels": x.shape[1],
        "seesColour": classifier.channels == 3,
        "large": large.shape[2:],
        "columns": editor.columns if editor else [],
        "grain": editor and editor.size,
        "usesFeatures": bundle.prefers_features,
        "borrowsPriors": borrows_priors,
        "typical": [min(models.typical(each[None]), 1e9) for each in sides],  # yes, and then no
        "steps": models.settings.steps,
        "hasFine": borrows_priors or bool(models.fine),
        "isBrief": not borrows_priors and models.prior.is_brief,
    }
