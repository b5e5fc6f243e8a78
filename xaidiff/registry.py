"""The table of methods. Reading it loads none of them, so `--help` needs no torch."""

from typing import NamedTuple

DEFAULT_LAM = 0.3


class Method(NamedTuple):
    title: str  # on the page
    function: str  # (models, problem, on_step) -> Path
    quick: bool = True  # whether one search serves every λ


METHODS = {
    "fast": Method("The best for the model and the picture", ""),  # `Search` picks one of these
    "features": Method("A face's features", "xaidiff.methods.features:features_path"),
    "editor": Method("The fitted editor", "xaidiff.methods.editor:editor_path"),
    "diffusion": Method("Guided diffusion", "xaidiff.methods.diffusion:diffusion_path"),
    "paper": Method("The paper's", "xaidiff.methods.paper:paper_path", quick=False),
}
