"""Making a classifier from labels in words, with a SigLIP or CLIP model.

Such a model has two *towers*: networks that embed an image and a text in one space. A *zero-shot*
classifier needs no training. Its logit for a label is the model's own:

    logit = exp(logit_scale) * cos(image embedding, the label's embedding) + logit_bias

The labels' embeddings do not depend on the image, so the text tower runs once and they become the
weights of a linear layer, the *head*. The classifier's network is the image tower and that head.

`read_zero_shot` does the work of `xaidiff.Classifier.from_text`. The web app keeps a
`TextImageModel` instead, and makes a head for each set of labels that a visitor types. As elsewhere
in this package, a model *states* some arguments of `Classifier`, and the user's *options* add more.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.errors import InputError
from xaidiff.io.files import PathLike
from xaidiff.io.manifest import ModelFiles
from xaidiff.loaders import hub_models
from xaidiff.loaders.description import merge_arguments, parse_labels
from xaidiff.loaders.fast_linear import use_onednn_linear

T = TypeVar("T")

DEFAULT_TEXT_MODEL = "google/siglip-base-patch16-224"
# The most labels that pass through the text tower at once.
_TEXT_BATCH_SIZE = 64


def is_text_image_model(config: Mapping[str, Any]) -> bool:
    """Return whether a config.json is that of a SigLIP or CLIP model with both its towers."""
    architectures = config.get("architectures") or []
    has_own_head = any(name.endswith("ForImageClassification") for name in architectures)
    return config.get("model_type") in ("siglip", "clip") and not has_own_head


def parse_text_labels(labels: Sequence[str] | None, multilabel: bool | None) -> tuple[str, ...]:
    """Check what can be checked about labels in words before any model is loaded."""
    if labels is None:
        raise InputError(
            "A SigLIP or CLIP model has no classes of its own. Describe them in words: --classes "
            '"a friendly person,a stern person", or labels=[...] in Python.'
        )
    names = parse_labels(labels)
    if len(names) == 1 and not multilabel:
        raise InputError(
            f"The model chooses among labels, so give at least two: {names[0]!r} and its opposite."
        )
    return names


@contextlib.contextmanager
def _no_config_warnings() -> Iterator[None]:
    """Hide transformers' warnings about token ids in SigLIP's config, which SigLIP never uses."""

    def is_shown(record: logging.LogRecord) -> bool:
        return "_token_id must be" not in record.getMessage()

    logger = logging.getLogger("transformers.configuration_utils")
    logger.addFilter(is_shown)
    try:
        yield
    finally:
        logger.removeFilter(is_shown)


class ImageTower(nn.Module):
    """The part of a SigLIP or CLIP model that turns normalised images into unit vectors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.vision_model
        self.projection = getattr(model, "visual_projection", nn.Identity())  # SigLIP has none

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(self.projection(self.encoder(pixel_values=x).pooler_output), dim=1)


class ZeroShotNetwork(nn.Module):
    """An image tower, which may be any function of images, followed by a head."""

    def __init__(self, image_tower: Callable[[Tensor], Tensor], head: nn.Linear) -> None:
        super().__init__()
        self.image_tower = image_tower
        self.head = head

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.image_tower(x))


class TextImageModel:
    """A SigLIP or CLIP model with its tokeniser, on the CPU and frozen.

    Attributes:
        image_tower: The network that embeds images.
        stated: The arguments of `Classifier` that the model states, which are all but the labels.

    Raises:
        InputError: If the model cannot be loaded, or is of another kind.
    """

    @torch.inference_mode(False)
    def __init__(self, name: PathLike, options: Mapping[str, Any]) -> None:
        with hub_models.loading(name), _no_config_warnings():
            files = ModelFiles(name)
            if not is_text_image_model(hub_models.read_config(files)):
                raise InputError(
                    f"{name} is not a SigLIP or CLIP model with a text tower, so it cannot take "
                    "labels in words."
                )
            self._model = hub_models.load_transformers_model(files, "AutoModel", dtype="float32")
            transformers = hub_models.import_optional("transformers")
            self._tokeniser = transformers.AutoTokenizer.from_pretrained(
                files.folder or files.name, trust_remote_code=False
            )
            self.stated = hub_models.transformers_preprocessing(
                files, self._model.config.vision_config, options
            )
            self.stated["card"] = hub_models.model_card(files)
        self._model.requires_grad_(False)
        self._is_siglip = self._model.config.model_type == "siglip"
        self.image_tower = ImageTower(self._model).eval()
        use_onednn_linear(self.image_tower)
        # We built the network, so `Classifier` need not run it to learn how: `alone` says so.
        self.stated |= {"outputs": "logits", "alone": False, "header": {"zero_shot": True}}

    @torch.inference_mode(False)
    @torch.no_grad()
    def head(self, labels: Sequence[str], multilabel: bool = False) -> nn.Linear:
        """Return the layer that turns an image's embedding into the logits of these labels.

        Raises:
            InputError: If the model cannot read a label whole, or reads two as the same. Also if
                `multilabel` asks CLIP for yes/no labels.
        """
        if multilabel and not self._is_siglip:
            raise InputError(
                "CLIP only compares labels with each other, and has no yes/no answer for one. "
                "Leave out multilabel, or use a SigLIP model."
            )
        self._check_tokens(labels)
        batches = range(0, len(labels), _TEXT_BATCH_SIZE)
        embeddings = torch.cat([self._embed(labels[i : i + _TEXT_BATCH_SIZE]) for i in batches])
        head = nn.utils.skip_init(nn.Linear, embeddings.shape[1], len(labels))
        head.weight.copy_(self._model.logit_scale.exp() * embeddings)
        head.bias.fill_(float(self._model.logit_bias) if self._is_siglip else 0.0)
        return head

    @property
    def _max_tokens(self) -> int:
        return self._model.config.text_config.max_position_embeddings

    def _embed(self, labels: Sequence[str]) -> Tensor:
        # SigLIP was trained on texts that are padded to their full length, and reads the last
        # position. CLIP stops at the end of the text, so padding does not matter to it.
        tokens = self._tokeniser(
            list(labels), padding="max_length", max_length=self._max_tokens, return_tensors="pt"
        )
        return F.normalize(self._model.get_text_features(**tokens).pooler_output, dim=1)

    def _check_tokens(self, labels: Sequence[str]) -> None:
        """Refuse labels that the tokeniser would silently cut short, empty or merge."""
        room = self._max_tokens - self._tokeniser.num_special_tokens_to_add()
        special_tokens = set(self._tokeniser.all_special_ids)  # "unknown" is one of them
        label_by_tokens: dict[tuple[int, ...], str] = {}
        for label in labels:
            tokens = tuple(self._tokeniser.encode(label, add_special_tokens=False, verbose=False))
            if len(tokens) > room:
                raise InputError(
                    f"The label {label[:40] + '…'!r} is too long: it has {len(tokens)} tokens "
                    f"(words or parts of words), and the model reads {room}."
                )
            if not tokens or special_tokens.intersection(tokens):
                raise InputError(f"The model cannot read the label {label!r}. Use plain words.")
            if tokens in label_by_tokens:
                raise InputError(
                    f"The model reads {label_by_tokens[tokens]!r} and {label!r} as the same "
                    "label. Make their words differ."
                )
            label_by_tokens[tokens] = label


def read_zero_shot(name: PathLike, options: Mapping[str, Any], build: Callable[..., T]) -> T:
    """Make a zero-shot classifier, and return `build(network, **arguments)`.

    Args:
        name: The hub id or the folder of a SigLIP or CLIP model.
        options: The user's keyword arguments for `Classifier`, with the `labels`.
        build: The class `Classifier`. It imports this module, so it is passed in.

    Raises:
        InputError: If the model or a label cannot be used, or an option contradicts the model.
    """
    multilabel = bool(options.get("multilabel"))
    labels = parse_text_labels(options.get("labels"), multilabel)
    model = TextImageModel(name, options)
    arguments = merge_arguments(str(name), model.stated, {**options, "labels": labels})
    network = ZeroShotNetwork(model.image_tower, model.head(labels, multilabel))
    del model  # frees the text tower before `build` copies the network
    return build(network, **arguments)
