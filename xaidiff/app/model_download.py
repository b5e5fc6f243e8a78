"""Downloading a model from the Hugging Face Hub for the web page, with its size known beforehand.

The page's "Type your own labels" needs a large model. It asks before the download starts, and then
shows the progress. The files go into the hub's usual cache, which `Classifier.from_text` shares. A
cached model is found with no request to the hub.
"""

from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from xaidiff.errors import InputError, first_line
from xaidiff.loaders.zero_shot import DEFAULT_TEXT_MODEL


class HubModel(NamedTuple):
    """A model's id, the files that are needed to load it, and their size together."""

    name: str
    files: tuple[str, ...]
    megabytes: int


SIGLIP = HubModel(
    DEFAULT_TEXT_MODEL,
    files=(
        "config.json",
        "preprocessor_config.json",
        "special_tokens_map.json",
        "spiece.model",
        "tokenizer.json",
        "tokenizer_config.json",
        "model.safetensors",
    ),
    megabytes=816,
)


class ModelDownload:
    """One model's files in the hub's cache.

    Attributes:
        title: The model's name without its owner.
        megabytes: The size of the whole download.
    """

    def __init__(self, model: HubModel) -> None:
        self._model = model
        self._bars: list[tqdm] = []  # the progress bars of the latest download
        self.title = model.name.rpartition("/")[2]
        self.megabytes = model.megabytes

    def folder(self) -> Path | None:
        """Return the folder that holds all the files, or None if any is not downloaded."""
        from huggingface_hub import try_to_load_from_cache

        paths = [try_to_load_from_cache(self._model.name, file) for file in self._model.files]
        found = [Path(path) for path in paths if isinstance(path, str)]
        return found[0].parent if len(found) == len(paths) else None

    @property
    def megabytes_done(self) -> int:
        """How far `fetch` has come. The weights are nearly all of it, and may have two bars."""
        return round(max((bar.n for bar in self._bars), default=0) / 1e6)

    def fetch(self) -> None:
        """Download whichever files are missing.

        Raises:
            InputError: If the hub cannot be reached, or the disk is full.
        """
        from huggingface_hub import errors, hf_hub_download

        if self.folder():
            return
        bars = self._bars = []

        class WatchedBar(tqdm):
            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **options)
                bars.append(self)

        try:
            for file in self._model.files:
                hf_hub_download(self._model.name, file, tqdm_class=WatchedBar)
        except errors.LocalEntryNotFoundError as error:
            raise InputError(
                f"Cannot download {self._model.name}, because Hugging Face cannot be reached. "
                "Check the internet connection, and try again."
            ) from error
        except Exception as error:  # the hub's client also lets its HTTP library's errors through
            cause = getattr(error, "strerror", None) or first_line(error)
            raise InputError(f"Cannot download {self._model.name}: {cause}") from error
