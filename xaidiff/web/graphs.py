"""Export one model as the ONNX graphs with which a browser explains its decisions.

An explanation edits a photo until the classifier changes its answer, and then measures the edit.
In a browser, the scripts in `xaidiff/web/worker/` run the loops of that work, and each step of
tensor arithmetic is a graph, traced from the function that this Python package uses for that step.
`export_model` writes the graphs into `xaidiff.web.cache`, and returns the description by which the
scripts find them. `xaidiff.web.files` calls it for a *site*: the static files of xaidiff's web page
("the page").

A model is a `Bundle`, and `Models` holds a bundle's networks ready to run:

- the classifier. We work with the log-odds of each label, log(p / (1 - p)).
- the prior, a diffusion model of the images, which scores how realistic a picture is. It may come
  with a "fine prior", a small denoiser for low noise. A bundle with no prior has a `NoPrior`.
- the editor, if any: a network that was trained to edit a picture toward a label in one pass.
- the enlarger, if any: a super-resolution network, for showing an edit at a larger size.

Pictures have the shape (1, channels, height, width), and values from -1 to 1. `x` is a picture at
the classifier's size, `edited` is an edit of it, and `large` is `x` at the size that the page
shows. The example pictures here are fixed test patterns (`probe_images`), and serve only for
tracing. The scripts pass a graph's inputs in the order in which they are given to `export_graph`.

"The built-in face model" is a bundle for face attributes that comes with xaidiff (`FACE_BUNDLE`).
Other models borrow some of its networks (`face_networks()`).
"""

import hashlib
import sys
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from xaidiff.classifier import Classifier, probe_images
from xaidiff.errors import InputError, first_line
from xaidiff.faces.redrawing import FACE_BUNDLE, face_networks
from xaidiff.images import blazeface, face_detector, pasting
from xaidiff.images.zoom import Zoom, texture_kept
from xaidiff.loaders.onnx_network import OnnxNetwork
from xaidiff.loaders.outputs import scores_to_log_odds
from xaidiff.methods import pruning
from xaidiff.methods.adversarial import ascent_step
from xaidiff.methods.goal import Goal
from xaidiff.methods.problem import Problem
from xaidiff.metrics import saliency
from xaidiff.metrics.evidence import calibrate_map
from xaidiff.metrics.extent import is_too_far, is_visible_shape
from xaidiff.metrics.fidelity import fidelity, fidelity_noise
from xaidiff.metrics.verdict import perturbed_views_any_channels
from xaidiff.models.bundle import Bundle, read_bundle
from xaidiff.models.networks.denoiser import NoPrior
from xaidiff.models.networks.editor import STYLE_SIZE, EditRequest, FittedEditor
from xaidiff.models.on_device import Models
from xaidiff.pipeline.enlarging import ENLARGED_SIDE
from xaidiff.utils.memory import is_out_of_memory
from xaidiff.viz.drawing import blur_heat_map
from xaidiff.web.cache import cache_folder, store
from xaidiff.web.face_graphs import export_face_graphs
from xaidiff.web.packages import gzip_for_browser
from xaidiff.web.tracing import export_graph

Graphs = dict[str, str]  # from the name by which the scripts know a graph to its file's path

_JSON_INFINITY = 1e9  # JSON cannot hold infinity itself


def _example_pictures(bundle: Bundle) -> tuple[Tensor, Tensor]:
    """Return an `x` and an `edited` to trace with.

    They differ at every pixel, so that no function takes a shortcut for an unchanged picture.
    """
    # `bundle.denoiser` is the prior's network, which sets the number of channels.
    x = probe_images(bundle.denoiser.channels, bundle.image_size)[-2:-1]
    return x, torch.where(x > 0, x - 1, x + 1)


def _example_large_picture(bundle: Bundle) -> Tensor:
    """Return a `large` to trace with. Its longer side is at least the one that the page shows."""
    height, width = bundle.image_size
    scale = max(1, ENLARGED_SIDE / max(height, width))
    size = (round(height * scale), round(width * scale))
    return probe_images(bundle.denoiser.channels, size)[-1:]


def _exportable_copy(classifier: Classifier) -> Classifier:
    """Return a copy with contiguous weights. The exporter fails on pooling with channels last."""
    # `arguments()` are the keyword arguments with which `classifier` was made.
    copy = Classifier(classifier.network, **classifier.arguments())
    for tensor in copy.network.parameters():
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return copy


def _to_log_odds(classifier: Classifier, scores: Tensor) -> Tensor:
    """Convert the network's own scores, which may be logits or probabilities, to log-odds."""
    return scores_to_log_odds(
        scores, classifier.labels, classifier.output_kind, classifier.multilabel
    )


def _log_odds_graph(classifier: Classifier, x: Tensor) -> str:
    return export_graph(lambda x: _to_log_odds(classifier, classifier.outputs(x)), x=x)


def _onnx_classifier_graphs(classifier: Classifier, network: OnnxNetwork, x: Tensor) -> Graphs:
    """Export a classifier that is an ONNX file already. It has no gradient.

    The file is used as it is, between a graph that prepares its input and one that converts its
    scores to log-odds.
    """

    def prepare(x: Tensor) -> Tensor:
        batch_size = network.batch or 1  # the file may fix one
        # `prepare` converts a picture to the network's size, channels and normalisation.
        batch = classifier.prepare(x).repeat(batch_size, 1, 1, 1)
        return batch.permute(0, 2, 3, 1) if network.channels_last else batch

    def read_scores(scores: Tensor) -> Tensor:
        return _to_log_odds(classifier, scores)

    content = network.without_notes()  # its comments can hold the user's paths and source code
    network_path = f"models/{hashlib.sha256(content).hexdigest()[:16]}.bin"
    store(network_path, gzip_for_browser(content))
    return {
        "prepare": export_graph(prepare, x=x),
        "network": network_path,
        "readScores": export_graph(read_scores, scores=classifier.outputs(x)),
    }


def _gradient_graphs(classifier: Classifier, x: Tensor) -> Graphs:
    """Export the gradient and the Grad-CAM map of a weighted sum of the labels' log-odds.

    A graph that cannot be exported is left out with a warning, since the page works without it.
    """

    def gradient(x: Tensor, weights: Tensor) -> Tensor:
        x = x.detach().requires_grad_()
        # These log-odds come from a faster copy of the network. Only their last digits can differ.
        log_odds = classifier.guiding_log_odds(x)
        return torch.autograd.grad((weights * log_odds).sum(), x)[0]

    def grad_cam(x: Tensor, weights: Tensor) -> Tensor | None:
        x = x.detach().requires_grad_()
        return saliency.grad_cam(lambda x: weights * classifier.guiding_log_odds(x), x)

    first_label = torch.eye(1, len(classifier.labels))
    graphs = {}
    try:
        graphs["gradient"] = export_graph(gradient, x=x, weights=first_label)
        # Grad-CAM returns None for an empty map, so it is traced with weights that give a map.
        for weights in (first_label, -first_label):
            if grad_cam(x, weights) is not None:
                graphs["gradCam"] = export_graph(grad_cam, may_branch=True, x=x, weights=weights)
                break
    except Exception as error:  # whatever the model's own operations raise
        cause = error.__cause__ or error
        if isinstance(cause, OSError) or is_out_of_memory(error):
            raise  # the machine failed, and not the model
        lost = "Grad-CAM" if "gradient" in graphs else "adversarial example and no saliency maps"
        print(
            f"The site will have no {lost}. The gradient's export failed: {first_line(cause)}",
            file=sys.stderr,
        )
    return graphs


def _classifier_graphs(classifier: Classifier, x: Tensor) -> Graphs:
    classifier = _exportable_copy(classifier)
    if isinstance(classifier.network, OnnxNetwork):
        return _onnx_classifier_graphs(classifier, classifier.network, x)
    return {"logOdds": _log_odds_graph(classifier, x)} | _gradient_graphs(classifier, x)


def _edit_graph(editor: FittedEditor, x: Tensor) -> str:
    """Export one pass of the editor. Its inputs are `x`, and then the fields of `EditRequest`."""

    def edit(x: Tensor, *request: Tensor) -> Tensor:
        return editor.edit(x, EditRequest(*request))

    # `editor.columns` lists the labels that the editor has learned.
    for_each_label = torch.ones(1, len(editor.columns))
    request = EditRequest(
        # +1 turns a label on, and -1 turns it off.
        signs=for_each_label,
        # How far to go: 0 is the decision boundary, and 1 a typical picture beyond it.
        levels=for_each_label,
        # Two random inputs: a vector that varies the edit's look, and noise for each pixel.
        style=torch.ones(1, STYLE_SIZE),
        grain=torch.ones(1, 1, *editor.size),
    )
    return export_graph(edit, x=x, **request._asdict())


def _pruning_graphs(models: Models, x: Tensor, edited: Tensor) -> Graphs:
    """Export the steps of pruning, which undoes those parts of an edit that the classifier ignores.

    "changeMap" shows where the edit is. The scripts cut that map into connected parts, and give one
    mask for each (`seeds`). "trials" returns pictures with and without each part. "prune" takes the
    classifier's log-odds for those pictures, and returns the pruned picture.
    """
    multilabel = models.classifier.multilabel
    signs = torch.ones(1, len(models.classifier.labels))
    seeds = pruning.change_map(x, edited).repeat(pruning.PRUNING.max_parts, 1, 1, 1)
    trial_count = len(pruning.trial_images(x, edited, seeds))

    def export_prune(models: Models) -> str:
        def prune(x: Tensor, signs: Tensor, held: Tensor, mask: Tensor, *rest: Tensor) -> Tensor:
            # A `Problem` is the task that the edit solves, and its `Goal` is the wanted labels.
            problem = Problem(x, Goal(signs, multilabel), held, seed=0, steps=0, mask=mask)
            return pruning.apply_pruning(models, problem, *rest)

        return export_graph(
            prune,
            x=x,
            signs=signs,  # +1 or -1 for each label that the edit should turn on or off
            held=signs,  # likewise for each other label that should stay as it is
            mask=x[:, :1],  # 1 where a pixel may change
            edited=edited,
            seeds=seeds,
            log_odds=signs.repeat(1 + trial_count, 1),  # of `x`, and then of each trial
            image=edited,  # the picture to prune: the same edit, or a weaker or stronger one
        )

    return {
        "changeMap": export_graph(pruning.change_map, x=x, edited=edited),
        "trials": export_graph(pruning.trial_images, x=x, edited=edited, seeds=seeds),
        "prune": export_prune(models),
        # For the live camera view, without the final denoising by the fine prior (`fine`).
        "pruneQuickly": export_prune(replace(models, fine=None)),
    }


def _kind_of_change(x: Tensor, edited: Tensor) -> Tensor:
    """Return two flags about an edit.

    The first says that `edited` is as far from `x` as an unrelated picture, and has lost its edges.
    The second says that the change is smooth, unlike noise, and large enough to see.
    """
    return torch.stack([is_too_far(x, edited), is_visible_shape(x, edited)]).float()


def _metric_graphs(models: Models, x: Tensor, edited: Tensor) -> Graphs:
    """Export the steps that measure an edit.

    A model with no prior borrows the prior and the fine prior of the built-in face model. Those
    score a crop of the face at the face model's size, and not `x` itself.
    """
    if isinstance(models.prior, NoPrior):
        priors = face_networks()
        scored, _ = _example_pictures(read_bundle(FACE_BUNDLE))
    else:
        priors = models
        scored = x

    def measure_fidelity(x: Tensor, noise: Tensor) -> Tensor:
        return fidelity(priors, x, noise)

    def perturb(x: Tensor, noise: Tensor) -> Tensor:
        return perturbed_views_any_channels(priors, x, noise)

    noise = edited.expand(-1, priors.prior.channels, -1, -1)
    heat_map = x[0, 0]
    return {
        # The negative ELBO in bits per dimension, which is lower for a more realistic picture.
        "fidelity": export_graph(measure_fidelity, x=scored, noise=fidelity_noise(scored)),
        "kindOfChange": export_graph(_kind_of_change, x=x, edited=edited),
        # Blurred, rotated and noised copies of a picture. A robust edit keeps its label in them.
        "perturb": export_graph(perturb, x=x, noise=noise),
        # Corrects a per-pixel attribution (`values`) so that its sum is the log-odds that the edit
        # gained. `size` is the size of the change at each pixel.
        "balance": export_graph(
            calibrate_map, values=heat_map, size=heat_map, gained=torch.ones(1)
        ),
        # Blurs such a map for display.
        "smooth": export_graph(blur_heat_map, values=heat_map),
    }


def _enlarging_graphs(models: Models, x: Tensor, edited: Tensor, large: Tensor) -> Graphs:
    """Export the steps that carry an edit of `x` over to `large`, as `Zoom` does.

    `Zoom` is the class that does this in Python. It doubles the size one or more times (its
    `stages`). For each doubling, it caches the detail that the enlarger (`models.upscaler`) adds to
    the unedited picture. A graph cannot cache, so "guessDetail" returns that detail once for a
    photo, and "enlarge" takes it as an input.
    """

    def guess_detail(large: Tensor, small: Tensor) -> Tensor:
        doublings = Zoom(large, small, models.upscaler).stages
        return torch.cat([doubling.guessed_detail.flatten() for doubling in doublings])

    def enlarge(large: Tensor, small: Tensor, detail: Tensor, edited: Tensor) -> Tensor:
        zoom = Zoom(large, small, models.upscaler)
        doublings = zoom.stages
        parts = detail.split([doubling.large.numel() for doubling in doublings])
        for doubling, part in zip(doublings, parts, strict=True):
            # This fills the cached property of a frozen dataclass.
            vars(doubling)["guessed_detail"] = part.view_as(doubling.large)
        return zoom.enlarge_final(edited)

    def enlarge_quickly(large: Tensor, small: Tensor, edited: Tensor) -> Tensor:
        return Zoom(large, small).enlarge_draft(edited)  # by interpolation, without the enlarger

    detail = guess_detail(large, x)
    return {
        "guessDetail": export_graph(guess_detail, may_branch=True, large=large, small=x),
        "enlarge": export_graph(
            enlarge, may_branch=True, large=large, small=x, detail=detail, edited=edited
        ),
        "enlargeQuickly": export_graph(enlarge_quickly, large=large, small=x, edited=edited),
    }


def _pasting_graphs(x: Tensor, edited: Tensor) -> Graphs:
    """Export the steps that paste an edit back into the photo from which `x` was cropped."""

    def spread(photo: Tensor, before: Tensor, after: Tensor, start: Tensor) -> Tensor:
        return pasting.spread_gain(photo, before, after, start, pasting.PASTING.sweeps_per_run)

    grid = torch.ones(
        1, 3, pasting.SURROUNDINGS_CELLS, pasting.SURROUNDINGS_CELLS
    )  # the crop and its surroundings
    colour = x.expand(-1, 3, -1, -1)
    return {
        # How much of the photo's fine texture the edit has kept at each pixel.
        "textureKept": export_graph(texture_kept, x=x, edited=edited),
        # A few iterations that continue a change of colour, such as dyed hair, beyond the crop.
        "spread": export_graph(spread, photo=grid, before=colour, after=colour, start=grid),
    }


def _face_detector_graph() -> str:
    """Export the face detector. For each anchor box, it gives a score and some (x, y) points."""

    def detect(x: Tensor) -> tuple[Tensor, Tensor]:
        scores, points = face_detector.load_detector()(x)
        return scores, torch.view_as_real(points)

    return export_graph(detect, x=probe_images(3, (blazeface.SIZE, blazeface.SIZE))[-1:])


def _borrowed_graphs() -> Graphs:
    """Export those networks of the built-in face model that help to draw named edits on a face.

    A named edit is one from a fixed list, such as a smile or a beard.

    The face model's classifier tells what a face wears, and its editor takes things such as
    eyeglasses off. Equal graphs have equal paths, so a page that also offers the face model itself
    holds only one copy of them.
    """
    bundle = read_bundle(FACE_BUNDLE)
    models = face_networks()
    assert models.editor is not None
    x, edited = _example_pictures(bundle)
    graphs = _enlarging_graphs(models, x, edited, _example_large_picture(bundle))
    graphs["logOdds"] = _log_odds_graph(_exportable_copy(bundle.classifier), x)
    graphs["edit"] = _edit_graph(models.editor, x)
    return graphs


def _with_prefix(prefix: str, graphs: Graphs) -> Graphs:
    return {f"{prefix}.{name}": path for name, path in graphs.items()}


def _all_graphs(bundle: Bundle, models: Models, large: Tensor) -> Graphs:
    x, edited = _example_pictures(bundle)
    try:
        graphs = _classifier_graphs(bundle.classifier, x)
    except Exception as error:  # whatever the model's own operations raise
        cause = first_line(error.__cause__ or error)
        raise InputError(f"The classifier of {bundle.name} cannot be exported: {cause}") from error

    # One step of the gradient ascent that makes an adversarial example.
    graphs["ascend"] = export_graph(ascent_step, x=x, gradient=edited, length=torch.ones(1))
    graphs |= _metric_graphs(models, x, edited)
    graphs |= _enlarging_graphs(models, x, edited, large)
    graphs |= _pasting_graphs(x, edited)
    if models.editor:
        graphs["edit"] = _edit_graph(models.editor, x)
        graphs |= _pruning_graphs(models, x, edited)
    if bundle.prefers_features:  # it is explained by named edits of a face, such as a smile
        borrows_priors = isinstance(models.prior, NoPrior)
        graphs |= _with_prefix("borrowed", _borrowed_graphs())
        graphs |= _with_prefix("face", export_face_graphs(x, large, borrows_priors))
    # A `framing` of "face" means that each photo is cropped to a face for the classifier.
    if bundle.framing == "face" or bundle.prefers_features:
        graphs["detect"] = _face_detector_graph()
    return graphs


def _typical_log_odds(models: Models) -> list[float]:
    """Return the log-odds that real images typically get: for all yes answers, then all no."""
    yes = torch.eye(len(models.classifier.labels))
    return [
        min(models.typical_log_odds(signs[None]), _JSON_INFINITY)
        for signs in torch.cat([yes, -yes])
    ]


def export_model(bundle: Bundle) -> dict[str, Any]:
    """Put a bundle's graphs into the cache, and return its description for the browser's scripts.

    `ModelDescription` in `xaidiff/web/worker/types.d.ts` explains each key of the result.

    Raises:
        InputError: if the classifier cannot be exported, as when it branches on its input.
    """
    models = Models.from_bundle(bundle)
    classifier = bundle.classifier
    editor = models.editor
    borrows_priors = isinstance(models.prior, NoPrior)
    large = _example_large_picture(bundle)
    paths_and_sizes = {
        name: [path, (cache_folder() / path).stat().st_size]
        for name, path in _all_graphs(bundle, models, large).items()
    }
    return {
        "graphs": paths_and_sizes,
        "name": bundle.name,
        "labels": classifier.labels,
        "multilabel": classifier.multilabel,
        "output": classifier.output,
        "framing": asdict(classifier.framing),
        "channels": large.shape[1],
        "seesColour": classifier.channels == 3,
        "largeSize": large.shape[2:],
        "editorLabels": editor.columns if editor else [],
        "editorSize": editor.size if editor else None,
        "usesFeatures": bundle.prefers_features,
        "borrowsPriors": borrows_priors,
        "typicalLogOdds": _typical_log_odds(models),
        "diffusionSteps": models.settings.steps,
        "hasFinePrior": borrows_priors or bool(models.fine),
        # Whether the prior was trained too little for its realism scores to be trusted.
        "isPriorUndertrained": not borrows_priors and models.prior.is_undertrained,
    }
