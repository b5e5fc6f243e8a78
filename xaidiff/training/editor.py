"""Train the editor: a network that turns an image into a counterfactual in one forward pass.

A *counterfactual* is a realistic image, close to the original, for which a classifier predicts a
target label. The paper that xaidiff builds on (Vaeth et al., 2024, equation 11) optimises one for
each image. The editor learns to solve that problem for all images, from the classifier's
predictions and no true labels. The command `xaidiff fit` passes an `EditorTask` to the shared
training loop, which calls its public methods.

A batch holds pairs of similar images that the classifier tells apart. Each image is edited toward
the prediction of the other, its *partner*. The loss has these terms:

- **Closeness**: the edit is small.
- **Validity**: the classifier predicts the target. If it has no gradient, a small *surrogate*
  network is trained on its outputs, and the surrogate's gradient is used.
- **Layer misuse**: the edit covers what it replaces, and leaves no *ghost*: a translucent remnant
  of the old content.
- **Cycle**: editing back toward the original prediction restores the original image.
- **Partner**: the edited region looks like the same region of the partner.
- **GAN**: a discriminator takes the edit for a real image with the target prediction. It sees the
  pixels, and the features of a frozen, pretrained ResNet-18 (the *backbone*).

The cycle and partner terms compare with real pixels, so they are called *supervised* here. The
*late* terms fade in during training. They are the layer misuse, the part of the GAN loss that asks
only for realism, and two comparisons of the colours that the editor paints: with the original's
pixels in the cycle term, and with the partner's in the partner term.

Conventions:

- Images are (batch, channels, height, width), from -1 to 1.
- A *level* is a label's log-odds, scaled so that 0 is the decision boundary, 1 is a typical image
  with the label, and -1 is a typical image without it.
- An `EditRequest` has a *sign* for each label (+1 to turn it on, -1 to turn it off, 0 to leave it),
  the level to reach in that direction, and noise that chooses among the possible edits. Part of
  that noise is a short *style* vector.
- The editor returns `EditLayers`: a colour adjustment, and over it the *paint*: new colours
  (`layers.colour`) with an opacity (`layers.alpha`). `layers.apply_to(images)` gives the edited
  images.
- A `Composite` is a real image in which the edited region is filled with the partner's pixels. It
  is *compact* if that region is small enough to learn from.
- `partners(tensor)` reorders a batch so that each row is replaced by its partner's.
- A *change map* (`pair_change_map`) is each pixel's absolute change, summed over an image and its
  partner. `strong_change_mask` turns such a map into a soft mask of the edited region.
- A `Window` is a differentiable crop or shift, which is applied by calling it on a batch.
- The *width* is a multiplier on the channel counts of the editor and of its discriminator.
- A *multilabel* classifier has independent yes/no labels. Any other has competing classes.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from xaidiff.classifier import Classifier
from xaidiff.data.dataset import Dataset
from xaidiff.images.batches import per_image
from xaidiff.images.blur import blur
from xaidiff.images.pixels import GREY_LEVEL, from_uint8, quantise
from xaidiff.models.fitted import classifier_signature
from xaidiff.models.networks.discriminator import (
    BACKBONE_CROP_SIDE,
    Backbone,
    Discriminator,
    Surrogate,
    call_frozen,
    update_spectral_norms,
)
from xaidiff.models.networks.editor import LOWEST_LEVEL, STYLE_SIZE, EditLayers, EditRequest
from xaidiff.training.edit_masks import (
    Composite,
    pair_change_map,
    paste_from_partners,
    strong_change_mask,
)
from xaidiff.training.editor_losses import (
    GanLosses,
    closeness_loss,
    fine_detail,
    l1_distance,
    layer_misuse_loss,
    patch_gan_losses,
)
from xaidiff.training.loop import TrainingTask
from xaidiff.training.pairs import MAX_LEVEL, PairSampler, partners
from xaidiff.training.predictions import centre_log_odds, choose_labels, predict_centred_log_odds
from xaidiff.training.preview import PREVIEW_COLUMNS, write_preview
from xaidiff.training.validity import ValidityLoss
from xaidiff.training.windows import Window
from xaidiff.utils.device import fast_precision


@dataclass(frozen=True)
class EditorLossWeights:
    """The weights of the cycle, partner and GAN terms. The GAN term as a whole has weight 1.

    The other terms' weights are in `training.editor_losses` and `training.validity`.
    """

    # The L1 distance between the restored image and the original.
    cycle_pixels: float = 24.0
    # The L1 distance between the backbone's features of those two images.
    cycle_features: float = 5.0
    # The L1 distance between the restoring edit's paint and the original, in the region that has to
    # be restored.
    cycle_paint: float = 12.0
    # The L1 distance between the edited region and the partner's pixels there.
    partner_pixels: float = 32.0
    # The L1 distance between the backbone's features of the edited image and of the partner, in the
    # edited region.
    partner_features: float = 8.0
    # The L1 distance between the paint and the partner's pixels, even where the paint is
    # transparent.
    partner_paint: float = 16.0
    # The generator loss for each patch, from each of the discriminator's heads on the backbone.
    gan_feature_patches: float = 1.0
    # The generator loss for the whole crop, from each of those heads.
    gan_feature_whole: float = 0.25
    # The generator loss from the head on the pixels, both for each patch and for the whole image.
    gan_pixels: float = 2.0
    # The GAN losses that ask only for realism, relative to those that are told the predictions.
    gan_unconditional: float = 0.3


@dataclass(frozen=True)
class EditorTrainingConfig:
    """The settings of the editor's training, apart from the loss weights."""

    # The optimisers' momentum. With more, the editor would keep following gradients from a
    # discriminator that has since changed.
    momentum: float = 0.7
    # The number of training images after which the supervised terms have half their weight. Real
    # pixels teach true shapes at once, but blurry ones. In time the discriminator does better.
    supervised_halved_at: int = 100_000
    # The share of their weight that the supervised terms always keep.
    min_supervised_weight: float = 0.1
    # The number of training images by which the late terms have faded in. These terms ask for paint
    # that looks real. Without them, a long run learns to leave ghosts. They start late because they
    # would slow a short run down.
    late_terms_full_at: int = 60_000
    # The share of *partial* edits, which stop near the decision boundary, short of the partner's
    # level. Users ask for such edits when they prefer closeness to a confident prediction. Any
    # other edit is *full*.
    partial_edit_share: float = 0.2
    # The share of cycles that start from the partner's pasted pixels, and not from the edit.
    pasted_cycle_share: float = 0.7
    # The standard deviation of the noise on an edit from which a cycle starts.
    cycle_noise: float = 0.01
    # The standard deviation of the noise on the edits that the classifier sees.
    classifier_noise: float = 0.05
    # Up to this side, in pixels, the classifier sees every edit. With larger images, the classifier
    # would take most of a step's time, so it sees a share of the edits, in inverse proportion to
    # their area.
    classify_all_up_to: int = 128
    # The sigma of the blur on the classifier's gradient, as a share of the image's longer side. A
    # strided network has a grid pattern in its gradient, which the blur takes out.
    gradient_blur: float = 1 / 160
    # The surrogate's error, in levels, at which its smooth L1 loss turns from quadratic to linear.
    surrogate_beta: float = 0.5
    # The largest random shift of the discriminator's images, as a share of their side, is this
    # times (width - 1). A discriminator with a width above 1 would otherwise learn the images by
    # heart.
    discriminator_shift: float = 1 / 32
    # Validation and the preview cover at most this many labels.
    validated_labels: int = 8
    # How many held-out images validation edits, over all labels. More are edited if that is needed
    # to fill the rows of the preview, which is a picture of some edits.
    validated_images: int = 48


EDITOR_WEIGHTS = EditorLossWeights()
EDITOR_TRAINING = EditorTrainingConfig()


class _Batch(NamedTuple):
    """Real images, and the edits that are requested for them."""

    images: Tensor
    levels: Tensor  # (batch, labels): the classifier's levels for these images
    swapped: Tensor  # (batch, labels): 1 where an image is to take its partner's prediction
    signs: Tensor  # (batch, labels)
    target_levels: Tensor  # (batch, labels), counted in the direction of `signs`
    is_partial: Tensor  # (batch, 1): whether the edit is to stop near the decision boundary
    noise: Tensor  # standard normal, in the images' shape


class _Edit(NamedTuple):
    """One pass of the editor."""

    source: Tensor  # the images that it was given
    layers: EditLayers
    result: Tensor  # the layers drawn over the source


class _DiscriminatorInput(NamedTuple):
    """The discriminator's arguments, in order."""

    features: Sequence[Tensor]  # the backbone's, of a crop around the edit
    images: Tensor
    levels: Tensor  # the predictions that the images are claimed to have


class _LabelValidation(NamedTuple):
    """Held-out images and their edits for one label, on the CPU."""

    originals: Tensor
    edited: Tensor
    flipped: Tensor  # for each image, whether the edit changed the prediction


def _join_detached(real: _DiscriminatorInput, edited: _DiscriminatorInput) -> _DiscriminatorInput:
    """Return one batch of the real and then the edited inputs, with no gradient to the editor."""
    stages = zip(real.features, edited.features, strict=True)
    return _DiscriminatorInput(
        features=[torch.cat([of_real, of_edited.detach()]) for of_real, of_edited in stages],
        images=torch.cat([real.images, edited.images.detach()]),
        levels=torch.cat([real.levels, edited.levels.detach()]),
    )


class EditorTask(TrainingTask):
    """The loss and the validation of an editor for one classifier.

    Creating the task runs the classifier on all the images.

    Args:
        classifier: The classifier whose predictions the editor learns to change.
        data: The training images. Their labels are not used.
        val: Held-out images.
        resumed_header: The checkpoint header of an editor whose training goes on, or None for a
            new one. A resumed editor keeps its labels and its width.
        width: The multiplier of a new editor's channel counts, and of its discriminator's.
        preview_path: Where to draw some edits at each save, if anywhere.

    Attributes:
        width: The width of the editor that is trained.
        left_out: For each label that cannot be learned, a phrase that tells the user why.
    """

    momentum = EDITOR_TRAINING.momentum

    def __init__(
        self,
        classifier: Classifier,
        data: Dataset,
        val: Dataset,
        resumed_header: Mapping[str, Any] | None,
        width: int,
        preview_path: Path | None = None,
    ) -> None:
        self.data = data
        self._val_pixels = val.pixels
        self._preview_path = preview_path
        self._classifier = classifier
        self._backbone = Backbone()

        # Centred log-odds are shifted so that 0 is each label's decision boundary. A column is the
        # index of one of the classifier's labels. `choose_labels` keeps the labels that are
        # predicted for enough images, and not predicted for enough others. Pairs are drawn only for
        # those (`drawn_columns`).
        log_odds = predict_centred_log_odds(classifier, data.pixels)
        resumed_columns = resumed_header["columns"] if resumed_header else None
        choice = choose_labels(classifier, log_odds, resumed_columns)
        self.left_out = choice.left_out
        self._pairs = PairSampler(
            data.pixels,
            log_odds,
            columns=resumed_columns or choice.columns,
            drawn_columns=choice.columns,
            multilabel=classifier.multilabel,
        )
        self._val_levels = self._pairs.to_levels(predict_centred_log_odds(classifier, val.pixels))

        _, self._channels, image_height, image_width = data.pixels.shape
        self._size = (image_height, image_width)
        self._label_count = len(self._pairs.columns)
        self._network_config: Mapping[str, Any]
        if resumed_header:
            self._network_config = resumed_header["network"]
        else:
            self._network_config = {
                "architecture": "editor",
                "size": list(self._size),
                "channels": self._channels,
                "labels": self._label_count,
                "width": width,
            }
        self.width: int = self._network_config.get("width", 1)

        # The classifier sees every n-th edit of a batch.
        area_ratio = image_height * image_width / EDITOR_TRAINING.classify_all_up_to**2
        self._classified_rows = slice(None, None, math.ceil(area_ratio))
        on_cpu = classifier.to(torch.device("cpu"))
        self._classifier_signature = classifier_signature(on_cpu, self._channels, self._size)

    @property
    def header(self) -> dict[str, Any]:
        """The checkpoint's metadata, which a run must match in order to resume it.

        `columns` holds the indices of the classifier's labels that the editor can change.
        """
        return {"network": self._network_config, "columns": self._pairs.columns}

    @property
    def extra_header(self) -> dict[str, Any]:
        """What is needed to use the editor with its classifier."""
        return {
            # The classifier's outputs on fixed images, by which it is recognised later.
            "fitted_to": self._classifier_signature,
            # The log-odds that a level of 1 stands for: the smallest over the labels, and then
            # those of each label's yes and no.
            "typical": self._pairs.lowest_median_log_odds,
            "typicals": self._pairs.median_log_odds,
        }

    def build_auxiliary(self, device: torch.device) -> nn.Module:
        """Create the modules that only training needs: discriminator, surrogate and validity."""
        self._classifier = self._classifier.to(device)
        self._backbone = self._backbone.to(device)
        self._supervised_weight = torch.ones((), device=device)
        self._late_weight = torch.ones((), device=device)

        shape = (self._size, self._channels, self._label_count, self.width)
        self._discriminator = Discriminator(*shape)
        self._surrogate = None if self._classifier.differentiable else Surrogate(*shape)
        self._validity = ValidityLoss(self._label_count, self._classifier.multilabel)

        # Their positions in this list are part of the keys in a saved training state.
        modules = [self._discriminator, self._surrogate, self._validity]
        auxiliary: Any = nn.ModuleList(module for module in modules if module is not None)
        self._auxiliary = auxiliary.to(device, memory_format=torch.channels_last)
        return self._auxiliary

    def set_progress(self, images: int) -> None:
        """Fade the late terms in, and the supervised terms out."""
        self._late_weight.fill_(min(1, images / EDITOR_TRAINING.late_terms_full_at) ** 2)
        decayed = 1 / (1 + images / EDITOR_TRAINING.supervised_halved_at)
        self._supervised_weight.fill_(max(EDITOR_TRAINING.min_supervised_weight, decayed))

    def loss(
        self, network: nn.Module, batch_size: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """Return the sum of the editor's, the discriminator's and the surrogate's losses.

        The gradient of each reaches only its own network, so one backward pass trains them all.
        """
        update_spectral_norms(self._auxiliary)  # one power iteration of the spectral normalisation
        batch = self._draw_batch(batch_size, generator, device)

        request = self._request(batch.images, batch.signs, batch.target_levels, generator)
        with fast_precision(device):  # bfloat16 where that is faster
            layers = network(batch.images, request)
        edit = _Edit(batch.images, layers, layers.apply_to(batch.images))
        change = edit.result - batch.images
        detail = fine_detail(change)  # its high frequencies
        # The closeness term charges for opaque paint. As the late terms fade in and ask for such
        # paint, that charge falls to half.
        discounted_opacity = (1 - self._late_weight / 2) * layers.alpha
        closeness = closeness_loss(edit.result, change, detail, discounted_opacity)

        # Where the editor draws something new, the partner's pixels show what it should look like.
        drawn_map = pair_change_map(layers.alpha * (layers.colour - batch.images))
        drawn_map = drawn_map + self._late_weight * pair_change_map(detail)
        composite = paste_from_partners(batch.images, drawn_map)

        validity, surrogate_loss = self._validity_losses(batch, edit, composite)

        undo = self._edit_back(network, batch, edit, composite, generator)
        layer_misuse = layer_misuse_loss(edit.layers) + layer_misuse_loss(undo.layers)

        # The backbone sees only a crop around the edit, resized to a side of BACKBONE_CROP_SIDE *
        # width pixels.
        change_map = pair_change_map(change)
        crop = Window.around_change(change_map, BACKBONE_CROP_SIDE * self.width, generator)
        with fast_precision(device):
            real_features = self._backbone(crop(batch.images))
            edited_features = self._backbone(crop(edit.result))
            restored_features = self._backbone(crop(undo.result))

        cycle = self._cycle_loss(batch.images, undo, real_features, restored_features)

        # Only a full edit in a compact region should look like the partner.
        partner_mask = strong_change_mask(drawn_map) * composite.is_compact
        partner_mask = partner_mask * ~per_image(batch.is_partial)
        partner = self._partner_pixel_loss(edit, composite, partner_mask)
        partner_features = [partners(stage) for stage in real_features]
        feature_distance = l1_distance(edited_features, partner_features, crop(partner_mask))
        partner = partner + EDITOR_WEIGHTS.partner_features * feature_distance

        max_shift = EDITOR_TRAINING.discriminator_shift * (self.width - 1)
        shift = Window.random_shift(batch.images, max_shift, generator)
        requested = torch.where(batch.swapped > 0, batch.signs * batch.target_levels, batch.levels)
        generator_loss, discriminator_loss = self._gan_losses(
            real=_DiscriminatorInput(real_features, shift(batch.images), batch.levels),
            edited=_DiscriminatorInput(edited_features, shift(edit.result), requested),
            change_in_crop=crop(change_map),
            change_in_image=shift(change_map),
        )

        editor_loss = (
            closeness
            + validity
            + self._late_weight * layer_misuse
            + self._supervised_weight * (cycle + partner)
            + generator_loss
        )
        return editor_loss + discriminator_loss + surrogate_loss

    def _draw_batch(self, size: int, generator: torch.Generator, device: torch.device) -> _Batch:
        """Draw pairs of images, and request for each image the prediction of its partner."""
        images, levels, swapped = (
            tensor.to(device) for tensor in self._pairs.draw(size, generator)
        )
        noise = torch.randn(images.shape, generator=generator).to(device)
        signs = partners(levels).sign() * swapped

        uniform = torch.rand(size, 1, generator=generator).to(device)
        is_partial = uniform < EDITOR_TRAINING.partial_edit_share
        # A partial edit's level is uniform between `LOWEST_LEVEL`, which is negative, and
        # -LOWEST_LEVEL.
        uniform = torch.rand(size, 1, generator=generator).to(device)
        partial_levels = LOWEST_LEVEL * (2 * uniform - 1)
        target_levels = torch.where(is_partial, partial_levels, partners(levels).abs())
        # No image is asked to move backward, from a level that it has passed already.
        target_levels = target_levels.maximum(signs * levels)
        return _Batch(
            images=images,
            levels=levels,
            swapped=swapped,
            signs=signs,
            target_levels=target_levels,
            is_partial=is_partial,
            noise=noise,
        )

    def _request(
        self, images: Tensor, signs: Tensor, levels: Tensor, generator: torch.Generator
    ) -> EditRequest:
        """Return a request with fresh noise: a style vector, and a map at the images' size."""
        style = torch.randn((len(images), STYLE_SIZE), generator=generator)
        pixel_noise = torch.randn((len(images), 1, *images.shape[2:]), generator=generator)
        if not self._classifier.multilabel:
            signs = signs.clamp(min=0)  # turning one class on implies turning the others off
        return EditRequest(signs, levels, style.to(images.device), pixel_noise.to(images.device))

    def _predict_levels(self, images: Tensor) -> Tensor:
        """Return the classifier's (images, labels) levels, with a gradient if it has one."""
        # `guiding_log_odds` is a faster pass of the classifier, whose last digits may differ.
        log_odds = self._classifier.guiding_log_odds(images)
        return self._pairs.to_levels(centre_log_odds(log_odds, self._classifier.multilabel))

    def _validity_losses(
        self, batch: _Batch, edit: _Edit, composite: Composite
    ) -> tuple[Tensor, Tensor | float]:
        """Return the editor's validity loss, and the surrogate's loss (0 without a surrogate)."""
        rows = self._classified_rows
        edited = edit.result[rows]
        # Straight-through: the classifier sees the sharp image, and its gradient is blurred.
        blurred = blur(edited, EDITOR_TRAINING.gradient_blur * max(edited.shape[2:]))
        noisy = blurred + (edited - blurred).detach()
        noisy = noisy + EDITOR_TRAINING.classifier_noise * batch.noise[rows]

        surrogate_loss: Tensor | float = 0.0
        if self._surrogate is None:
            edited_levels = self._predict_levels(noisy)
        else:
            # The surrogate learns the classifier's levels for edited, real and pasted images.
            examples = torch.cat([noisy.detach(), batch.images[rows], composite.images[rows]])
            examples = examples.clamp(-1, 1)
            true_levels = self._predict_levels(examples)
            estimate = call_frozen(self._surrogate, noisy)  # this pass does not train the surrogate
            surrogate_loss = F.smooth_l1_loss(
                self._surrogate(examples),
                true_levels.clamp(-MAX_LEVEL, MAX_LEVEL),
                beta=EDITOR_TRAINING.surrogate_beta,
            )
            # Straight-through again: the classifier's value, with the surrogate's gradient.
            edited_levels = estimate + (true_levels[: len(noisy)] - estimate).detach()

        validity = self._validity(
            edited_levels=edited_levels,
            original_levels=batch.levels[rows],
            signs=batch.signs[rows],
            target_levels=batch.target_levels[rows],
        )
        return validity, surrogate_loss

    def _edit_back(
        self,
        network: nn.Module,
        batch: _Batch,
        edit: _Edit,
        composite: Composite,
        generator: torch.Generator,
    ) -> _Edit:
        """Run the cycle's second half: edit a changed image back to the original's levels.

        The changed image is the composite with the partner's pixels, or else the editor's own edit.
        """
        device = batch.images.device
        uniform = torch.rand(len(batch.images), 1, generator=generator).to(device)
        is_pasted = composite.is_compact & (per_image(uniform) < EDITOR_TRAINING.pasted_cycle_share)
        noisy_edit = edit.result.detach() + EDITOR_TRAINING.cycle_noise * batch.noise
        source = torch.where(is_pasted, composite.images, noisy_edit).clamp(-1, 1)

        request = self._request(batch.images, -batch.signs, batch.levels.abs(), generator)
        with fast_precision(device):
            # The editor is also shown the image to restore, and encodes it as its style vector.
            layers = network(source, request, batch.images)
        return _Edit(source, layers, layers.apply_to(source))

    def _cycle_loss(
        self,
        originals: Tensor,
        undo: _Edit,
        original_features: Sequence[Tensor],
        restored_features: Sequence[Tensor],
    ) -> Tensor:
        """Compare the restored images with the originals, whose real pixels teach true shapes."""
        changed = strong_change_mask((undo.source - originals).abs().mean(1, keepdim=True))
        paint_distance = l1_distance([undo.layers.colour], [originals], changed)
        pixel_distance = F.l1_loss(undo.result, originals)
        feature_distance = l1_distance(restored_features, original_features)
        return (
            EDITOR_WEIGHTS.cycle_pixels * pixel_distance
            + EDITOR_WEIGHTS.cycle_paint * self._late_weight * paint_distance
            + EDITOR_WEIGHTS.cycle_features * feature_distance
        )

    def _partner_pixel_loss(self, edit: _Edit, composite: Composite, mask: Tensor) -> Tensor:
        """Compare the edited images, and their paint alone, with the partners' pasted pixels."""
        pixel_distance = l1_distance([edit.result], [composite.images], mask)
        paint_distance = l1_distance([edit.layers.colour], [composite.images], mask)
        return (
            EDITOR_WEIGHTS.partner_pixels * pixel_distance
            + EDITOR_WEIGHTS.partner_paint * self._late_weight * paint_distance
        )

    def _gan_losses(
        self,
        real: _DiscriminatorInput,
        edited: _DiscriminatorInput,
        change_in_crop: Tensor,
        change_in_image: Tensor,
    ) -> GanLosses:
        """Return the editor's loss for being detected, and the discriminator's for being wrong.

        The discriminator has one head on each stage of the backbone, which sees the crop, and last
        a head on the image's pixels. Each head returns two maps of logits: one for its patches, and
        one for its whole input. The change maps weight the patches by how much they were edited.
        """
        with fast_precision(real.images.device):
            generator_maps = call_frozen(self._discriminator, *edited)  # it trains only the editor
            discriminator_maps = self._discriminator(*_join_detached(real, edited))

        stage_count = len(real.features)
        weights = [EDITOR_WEIGHTS.gan_feature_patches, EDITOR_WEIGHTS.gan_feature_whole]
        weights = weights * stage_count + [EDITOR_WEIGHTS.gan_pixels] * 2
        change_maps = [change_in_crop] * 2 * stage_count + [change_in_image] * 2

        generator_terms = []
        discriminator_terms = []
        for index, weight in enumerate(weights):
            losses = patch_gan_losses(
                generator_maps[index], discriminator_maps[index], change_maps[index]
            )
            generator_terms.append(weight * losses.generator)
            discriminator_terms.append(losses.discriminator)
        return GanLosses(
            generator=self._mean_over_maps(generator_terms),
            discriminator=self._mean_over_maps(discriminator_terms),
        )

    def _mean_over_maps(self, losses: list[Tensor]) -> Tensor:
        """Average the GAN losses of the discriminator's maps.

        Each loss has two entries. For the conditional one, the discriminator is told the levels
        that the image is claimed to have. The unconditional one judges only realism.
        """
        conditional, unconditional = torch.stack(losses).sum(0)
        unconditional_weight = EDITOR_WEIGHTS.gan_unconditional * self._late_weight
        return (conditional + unconditional_weight * unconditional) / len(losses)

    def validate(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the share of held-out edits that flip the prediction, and their mean size.

        Each edit is one pass at level 1. Its size is the mean change, in grey levels (0 to 255).
        """
        results = self._edit_held_out(network, device)
        originals = torch.cat([result.originals for result in results])
        edited = torch.cat([result.edited for result in results])
        flipped = torch.cat([result.flipped for result in results])
        closeness = float((edited - originals).abs().mean()) / GREY_LEVEL
        return {"flipped": float(flipped.float().mean()), "closeness": closeness}

    def preview(self, network: nn.Module, device: torch.device) -> Path | None:
        """Draw, for each validated label, a row of held-out images above a row of their edits."""
        if self._preview_path is None:
            return None
        rows = []
        for result in self._edit_held_out(network, device):
            rows += [result.originals, result.edited]
        return write_preview(self._preview_path, rows)

    def _edit_held_out(self, network: nn.Module, device: torch.device) -> list[_LabelValidation]:
        """For each of the first few labels, edit held-out images toward the opposite prediction."""
        generator = torch.Generator().manual_seed(0)
        levels_by_label = self._val_levels.T[: EDITOR_TRAINING.validated_labels]
        per_label = max(PREVIEW_COLUMNS, EDITOR_TRAINING.validated_images // len(levels_by_label))
        results = []
        for label, levels in enumerate(levels_by_label):
            rows = self._held_out_rows(label, per_label)
            if not len(rows):
                continue
            originals = from_uint8(self._val_pixels[rows]).to(device)
            signs = originals.new_zeros(len(originals), self._label_count)
            signs[:, label] = torch.where(levels[rows] > 0, -1.0, 1.0).to(device)
            request = self._request(originals, signs, signs.abs(), generator)
            edited = quantise(network(originals, request).apply_to(originals))
            flipped = (signs * self._predict_levels(edited)).sum(1).cpu() > 0
            results.append(_LabelValidation(originals.cpu(), edited.cpu(), flipped))
        return results

    def _held_out_rows(self, label: int, count: int) -> Tensor:
        """Return the indices of up to `count` held-out images on which to try a label.

        For a class, they are images that are predicted to have another class. For a yes/no label,
        half are predicted to lack the label, and half to have it.
        """
        levels = self._val_levels[:, label]
        sides = [levels <= 0]
        if self._classifier.multilabel:
            sides.append(levels > 0)
        per_side = count // len(sides)
        # Each label starts further along, so that the labels are not all tried on the same images.
        rows = [side.nonzero()[:, 0].roll(-per_side * label)[:per_side] for side in sides]
        return torch.cat(rows)
