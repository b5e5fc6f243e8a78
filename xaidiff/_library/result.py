"""`xaidiff.Result`."""

from pathlib import Path

from xaidiff._files import PathLike
from xaidiff._render.folder import read_result, write_result
from xaidiff._results import Explanation


class Result(Explanation):
    """One explanation. The two ablations are None unless they were asked for."""

    def save(self, folder: PathLike) -> Path:
        """Write each example's PNG, `figure.png` and `result.json`, and return the folder.

        An earlier result there is replaced as a whole. No other file is.
        """
        return write_result(self, Path(folder))

    @classmethod
    def load(cls, folder: PathLike) -> "Result":
        """Read a folder that `save` wrote."""
        return cls(**vars(read_result(Path(folder))))
