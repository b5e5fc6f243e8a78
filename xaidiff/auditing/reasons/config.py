"""The settings of an audit's search for what a classifier relies on.

`auditing.reasons.search` describes the search, and defines the terms that are used here.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReasonSearchConfig:
    """The sizes and the thresholds of the search."""

    # An answer is searched only if this many images get it, and as many do not.
    min_images_per_side: int = 8
    # The most answers that are searched.
    max_answers: int = 14
    # The most images with an answer, and the most without, that are compared to find candidates.
    compared_images: int = 96
    # The most recipients on which a candidate is tried in the discovery half.
    discovery_recipients: int = 16
    # The most recipients in the test half.
    test_recipients: int = 60
    # A candidate must be present in more than this share of the images with its answer.
    min_prevalence: float = 0.2
    # The largest share of an image that a region may cover. Pasting a larger region would simply
    # replace the image.
    max_area: float = 0.7
    # The share of its recipients that a candidate must flip, in either half.
    min_flip_rate: float = 0.1
    # A factor that lowers the priority of a `Part`. A place or a border with the same result is
    # then tested first, which is better because it covers the whole of a mark.
    part_priority: float = 0.75
    # Pieces occur in the same images if their detectors agree on this share of the images. It is
    # higher than the share in which a shortcut usually agrees with what should decide the label.
    min_agreement: float = 0.995
    # A cue is ubiquitous if more than this share of the images have it, both of those with its
    # answer and of the others.
    ubiquitous_share: float = 0.8
    # Shading must flip at least this share of what pasting the pixels where it lies flips. If it
    # does not, it is only an imitation of something else.
    min_shading_share: float = 0.5
    # A mark is a plain border if such a border covers this share of it.
    min_border_share: float = 0.75
    # The factor by which an overlay's strength counts in the ranking. A watermark that flips 30%
    # of the images then comes before a mouth that flips 50%.
    overlay_weight: float = 2
    # A region inside a large reason is listed too only if it has at most this share of that
    # reason's area. Otherwise the report would show the same thing twice.
    max_inner_share: float = 0.75
    # The most candidates that one call of `_test_in_order` tests.
    max_tests: int = 14
    # The most reasons that are reported.
    max_reasons: int = 6


REASON_SEARCH = ReasonSearchConfig()
