"""Upload xaidiff's web page to a Hugging Face Space: the last step of `xaidiff deploy`.

The page explains the decisions of image classifiers. A Space is a git repository that the Hugging
Face hub runs as a web app. `deploy.py` *stages* the Space's files, which means that it writes them
to a local folder. This module uploads that folder in one commit, and keeps two promises:

- The weights of a user's own model are uploaded only once the user has chosen whether the Space is
  private or public.
- No file in the Space is overwritten or deleted unless xaidiff put it there.

To keep the second promise, each deployment leaves a *record* in the Space, a JSON file with these
keys:

    sdk         The kind of Space: "gradio" (a server) or "static" (plain files).
    files       What the last deployment uploaded. These may be overwritten or deleted.
    recognised  Files that look like ours, but come from a deployment that left no record. These
                may be overwritten, but are never deleted.
"""

import json
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token

from xaidiff.app.deploy import SPACE_RECORD, has_own_weights, stage_space
from xaidiff.errors import InputError, first_line
from xaidiff.io.files import write_json
from xaidiff.io.migrate import recover_space_record, upgrade_record
from xaidiff.io.model_cards import split_front_matter

_README = "README.md"
# The hub's names for our choices of hardware. A static Space has none.
_HUB_HARDWARE = {"zerogpu": "zero-a10g", "cpu": "cpu-basic"}
# How the prose of our README begins.
_OUR_README_START = "Counterfactual, affirmative and adversarial examples for an image classifier"
# The hub puts a README into each new Space. This is how its prose begins.
_HUB_README_START = "Check out the configuration reference"
# A text in the placeholder page that the hub puts into a new static Space.
_HUB_PLACEHOLDER_TEXT = b"Welcome to your static Space"

Record = dict[str, Any]


def check_space_id(space_id: str) -> None:
    """Raise an `InputError` unless the text has the form USER/SPACE."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", space_id, re.ASCII):
        raise InputError(f"A Space is named USER/SPACE, not {space_id!r}.")


def publish(
    space_id: str,
    models: Sequence[str],
    hardware: str,
    private: bool | None,
    gallery: Path | None = None,
    typed_labels: bool = False,
) -> str:
    """Create or update a Space, and return its URL.

    Args:
        space_id: USER/SPACE.
        models: The image classifiers that the page explains, each with its helper networks. Each is
            the name of a model that ships with xaidiff, a folder, or a hub id.
        hardware: "zerogpu" (the hub's shared GPUs), "cpu" or "static".
        private: None if the user did not choose. A new Space then gets its owner's default
            visibility.
        gallery: For "static", a finished static copy of the page to upload. `xaidiff gallery`
            writes one that only shows explanations that were computed beforehand, and
            `xaidiff site` one that also runs the models in the browser.
        typed_labels: Whether visitors may make a classifier by typing labels.

    Raises:
        InputError: If the upload would break one of the two promises, or the hub refuses it.
    """
    if private is None and has_own_weights(models, hardware, gallery):
        raise InputError(
            "That would upload your own model's weights, and anyone can download those of a "
            "public Space. Add --private to keep the Space to yourself, or --public to publish."
        )
    if get_token() is None:
        raise InputError("You are not logged in to Hugging Face. Run 'hf auth login' first.")
    api = HfApi()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        staged = stage_space(folder, models, hardware, gallery, typed_labels)
        try:
            url = api.create_repo(
                space_id,
                repo_type="space",
                space_sdk=staged["sdk"],
                space_hardware=_HUB_HARDWARE.get(hardware),  # type: ignore[arg-type]
                private=private,
                exist_ok=True,
            )
            if private:
                _require_private(api, space_id)
            files = frozenset(api.list_repo_files(space_id, repo_type="space"))
            _upload(_Space(api, space_id, files), folder, staged)
        except InputError:
            raise
        except Exception as error:  # the hub's client also lets its HTTP library's errors through
            reason = getattr(error, "server_message", None) or first_line(error)
            raise InputError(f"The hub did not take {space_id}: {reason}") from error
    return str(url)


@dataclass(frozen=True)
class _Space:
    """A Space on the hub, as it is before the upload."""

    api: HfApi
    name: str
    files: frozenset[str]

    def read(self, file: str) -> bytes:
        return Path(self.api.hf_hub_download(self.name, file, repo_type="space")).read_bytes()

    def has_owners_readme(self) -> bool:
        """Return whether the README has a first paragraph that is neither ours nor the hub's."""
        if _README not in self.files:
            return False
        _, body = split_front_matter(self.read(_README).decode(errors="replace"))
        for line in body.strip().splitlines():
            is_prose = line.strip() and not line.startswith("#")
            if is_prose:
                return not line.startswith((_OUR_README_START, _HUB_README_START))
        return False

    def record(self, sdk: str) -> Record:
        """Return the record of which files are ours, for a deployment of the kind `sdk`.

        Raises:
            InputError: If the Space is neither new nor an earlier deployment of the same kind.
        """
        record = self._record_of_earlier_deployment()
        if record is None:
            return self._record_of_new_space(sdk)
        if record["sdk"] != sdk:
            raise InputError(
                f"{self.name} was deployed as a {record['sdk']} Space, and this is a {sdk} one. "
                "Repeat its --hardware, or choose another name."
            )
        return record

    def _record_of_earlier_deployment(self) -> Record | None:
        """Return the Space's record, without the files that no longer exist.

        Return None if xaidiff has never deployed to this Space.
        """
        try:
            if SPACE_RECORD not in self.files:
                # Older releases left no record, so their files are recognised by their content.
                return recover_space_record(self.files, self.read)
            stored = json.loads(self.read(SPACE_RECORD))
            record = upgrade_record(
                "space", Path(self.name, SPACE_RECORD), stored
            )  # to today's format
            return {
                "files": sorted(self.files & set(record["files"])),
                "recognised": sorted(self.files & set(record["recognised"])),
                "sdk": record["sdk"],
            }
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, SyntaxError) as error:
            raise InputError(
                f"The list of our files in {self.name} is damaged ({first_line(error)}), so "
                "nothing was uploaded. Restore it from the Space's history, or choose another name."
            ) from error

    def _record_of_new_space(self, sdk: str) -> Record:
        """Return a record that lists no uploaded files.

        Raise an `InputError` if the Space holds more than the hub puts into a new one.
        """
        foreign_files = set(self.files) - {".gitattributes", _README}
        may_be_placeholder = sdk == "static" and foreign_files == {"index.html", "style.css"}
        if may_be_placeholder and _HUB_PLACEHOLDER_TEXT in self.read("index.html"):
            foreign_files.clear()
        if not foreign_files and self.has_owners_readme():
            foreign_files.add(_README)
        if foreign_files:
            named_file = "app.py" if "app.py" in foreign_files else min(foreign_files)
            raise InputError(
                f"{self.name} holds {named_file}, and was not written by xaidiff deploy. "
                "Choose another name."
            )
        # The hub's placeholder page may be overwritten.
        return {"sdk": sdk, "files": [], "recognised": sorted(self.files & {"index.html"})}


def _require_private(api: HfApi, space_id: str) -> None:
    """Raise unless the Space's page is closed to the public.

    The flag `private` is not enough: the hub also sets it for a "protected" Space, whose page is
    open to all.
    """
    info = api.space_info(space_id, expand=["private", "visibility"])
    visibility = getattr(info, "visibility", None) or ("private" if info.private else "public")
    if visibility != "private":
        raise InputError(
            f"{space_id} exists and is {visibility}, so anyone can open its page. Nothing was "
            "uploaded. Make it private in its settings, or choose another name."
        )


def _upload(space: _Space, folder: Path, staged: Record) -> None:
    """Add the staged files and delete our outdated ones, in one commit.

    Args:
        space: Where to upload.
        folder: Holds the staged files.
        staged: The record that lists them.
    """
    earlier = space.record(staged["sdk"])
    new_files = set(staged["files"])
    keeps_readme = space.has_owners_readme()
    if keeps_readme:
        new_files.remove(_README)

    replaceable = {_README, *earlier["files"], *earlier["recognised"]}
    if in_the_way := (new_files & space.files) - replaceable:
        raise InputError(
            f"That would overwrite {min(in_the_way)} in {space.name}, which xaidiff did not "
            "upload. Nothing was uploaded. Move that file, or choose another name."
        )
    outdated = sorted(set(earlier["files"]) - new_files - {_README})
    left_over = sorted(set(earlier["recognised"]) - new_files)

    uploads = sorted(new_files)
    write_json(folder / SPACE_RECORD, staged | {"files": uploads, "recognised": left_over})
    additions = [CommitOperationAdd(name, folder / name) for name in (*uploads, SPACE_RECORD)]
    deletions = [CommitOperationDelete(name, is_folder=False) for name in outdated]
    space.api.create_commit(
        space.name, [*additions, *deletions], commit_message="Deploy xaidiff", repo_type="space"
    )

    if keeps_readme:
        print(f"The Space's {_README} has your own text, so it was kept.", file=sys.stderr)
    if left_over:
        print(
            f"{len(left_over)} files of an earlier deployment are still there, and may hold "
            f'weights or pictures. {SPACE_RECORD} lists them under "recognised". Delete those that '
            "you do not need.",
            file=sys.stderr,
        )
