"""Uploading a Space, without touching any file there that we did not upload."""

import json
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token

from xaidiff.app.deploy import RECORD, has_own_weights, stage
from xaidiff.errors import InputError, first_line
from xaidiff.io.files import write_json
from xaidiff.io.migrate import unlisted_space, upgraded
from xaidiff.io.model_cards import CARD, split_front_matter

_HARDWARE = {"zerogpu": "zero-a10g", "cpu": "cpu-basic"}
_OUR_README = "Counterfactual, affirmative and adversarial examples for an image classifier"
# What the hub puts into a new Space.
_NEW_README = "Check out the configuration reference"
_NEW_STATIC_PAGE = b"Welcome to your static Space"

Record = dict[str, Any]  # docs/formats.md describes the keys


def check_space_id(space: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", space, re.ASCII):
        raise InputError(f"A Space is named USER/SPACE, not {space!r}.")


@dataclass(frozen=True)
class _Space:
    """A Space as it is before the upload."""

    api: HfApi
    name: str
    files: frozenset[str]

    def read(self, file: str) -> bytes:
        return Path(self.api.hf_hub_download(self.name, file, repo_type="space")).read_bytes()

    def has_owners_readme(self) -> bool:
        """Whether its README has a text that is neither ours nor the hub's."""
        text = self.read(CARD).decode(errors="replace") if CARD in self.files else ""
        lines = split_front_matter(text)[1].strip().splitlines()
        prose = [line for line in lines if line.strip() and not line.startswith("#")]
        return bool(prose) and not prose[0].startswith((_OUR_README, _NEW_README))

    def record(self, sdk: str) -> Record:
        """Which of its files are ours. It is an error if the Space is neither ours nor new."""
        record = self._earlier_deployment()
        if record is None:
            return self._new_record(sdk)
        if record["sdk"] != sdk:
            raise InputError(
                f"{self.name} was deployed as a {record['sdk']} Space, and this is a {sdk} one. "
                "Repeat its --hardware, or choose another name."
            )
        return record

    def _earlier_deployment(self) -> Record | None:
        try:
            if RECORD not in self.files:
                return unlisted_space(self.files, self.read)
            record = upgraded("space", Path(self.name, RECORD), json.loads(self.read(RECORD)))
            lists = {key: sorted(self.files & set(record[key])) for key in ("files", "recognised")}
            return {"sdk": record["sdk"], **lists}
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, SyntaxError) as error:
            raise InputError(
                f"The list of our files in {self.name} is damaged ({first_line(error)}), so "
                "nothing was uploaded. Restore it from the Space's history, or choose another name."
            ) from error

    def _new_record(self, sdk: str) -> Record:
        foreign = set(self.files) - {".gitattributes", CARD}
        is_template = foreign == {"index.html", "style.css"} and sdk == "static"
        if is_template and _NEW_STATIC_PAGE in self.read("index.html"):
            foreign.clear()
        if not foreign and self.has_owners_readme():
            foreign.add(CARD)
        if foreign:
            raise InputError(
                f"{self.name} holds {'app.py' if 'app.py' in foreign else min(foreign)}, and was "
                "not written by xaidiff deploy. Choose another name."
            )
        return {"sdk": sdk, "files": [], "recognised": sorted(self.files & {"index.html"})}


def _require_private(api: HfApi, space: str) -> None:
    """The hub also calls a protected Space private, though its page is open to all."""
    info = api.space_info(space, expand=["private", "visibility"])
    visibility = getattr(info, "visibility", None) or ("private" if info.private else "public")
    if visibility != "private":
        raise InputError(
            f"{space} exists and is {visibility}, so anyone can open its page. Nothing was "
            "uploaded. Make it private in its settings, or choose another name."
        )


def _upload(space: _Space, folder: Path, staged: Record) -> None:
    """Add the staged files and delete our outdated ones, in one commit."""
    before, new = space.record(staged["sdk"]), set(staged["files"])
    keeps_readme = space.has_owners_readme()
    if keeps_readme:
        new.remove(CARD)
    if in_the_way := (new & space.files) - {CARD, *before["files"], *before["recognised"]}:
        raise InputError(
            f"That would overwrite {min(in_the_way)} in {space.name}, which xaidiff did not "
            "upload. Nothing was uploaded. Move that file, or choose another name."
        )
    outdated = sorted(set(before["files"]) - new - {CARD})
    left_over = sorted(set(before["recognised"]) - new)
    write_json(folder / RECORD, staged | {"files": sorted(new), "recognised": left_over})
    additions = [CommitOperationAdd(name, folder / name) for name in (*sorted(new), RECORD)]
    deletions = [CommitOperationDelete(name, is_folder=False) for name in outdated]
    space.api.create_commit(
        space.name, [*additions, *deletions], commit_message="Deploy xaidiff", repo_type="space"
    )
    if keeps_readme:
        print(f"The Space's {CARD} has your own text, so it was kept.", file=sys.stderr)
    if left_over:
        print(
            f"{len(left_over)} files of an earlier deployment are still there, and may hold "
            f'weights or pictures. {RECORD} lists them under "recognised". Delete those that '
            "you do not need.",
            file=sys.stderr,
        )


def publish(
    space: str,
    models: Sequence[str],
    hardware: str,
    private: bool | None,
    gallery: Path | None = None,
) -> str:
    """Create or update the Space, and return its address.

    `private` is None if the user did not choose. A new Space then gets its owner's default.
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
        staged = stage(Path(scratch), models, hardware, gallery)
        try:
            url = api.create_repo(
                space,
                repo_type="space",
                space_sdk=staged["sdk"],
                space_hardware=_HARDWARE.get(hardware),  # type: ignore[arg-type]
                private=private,
                exist_ok=True,
            )
            if private:
                _require_private(api, space)
            files = frozenset(api.list_repo_files(space, repo_type="space"))
            _upload(_Space(api, space, files), Path(scratch), staged)
        except InputError:
            raise
        except Exception as error:  # the hub's client also lets its HTTP library's errors through
            reason = getattr(error, "server_message", None) or first_line(error)
            raise InputError(f"The hub did not take {space}: {reason}") from error
    return str(url)
