"""`xaidiff.Result`, and a list of them."""

from pathlib import Path

from matplotlib.figure import Figure

from xaidiff._files import PathLike
from xaidiff._render.figure import figure
from xaidiff._render.folder import read_result, write_result
from xaidiff._render.html import render
from xaidiff._results import Explanation, examples_of


class Result(Explanation):
    """One explanation. The two ablations are None unless they were asked for."""

    def save(self, folder: PathLike) -> Path:
        """Write each example's PNGs, the evidence, `figure.png` and `result.json`.

        An earlier result there is replaced as a whole. No other file is. Returns the folder.
        """
        return write_result(self, Path(folder))

    @classmethod
    def load(cls, folder: PathLike) -> "Result":
        """Read a folder that `save` wrote."""
        return cls(**vars(read_result(Path(folder))))

    def figure(self) -> Figure:
        """The examples, their metrics and their evidence. Its `savefig` writes PNG, SVG or PDF."""
        return figure(self)

    def _repr_html_(self) -> str:
        return render("notebook", result=self, results=(), kinds=list(examples_of(self)))


class Results(list[Result]):
    """A list that a notebook shows as a filmstrip."""

    def _repr_html_(self) -> str | None:
        return render("notebook", result=None, results=self) if self else None
