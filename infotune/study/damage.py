"""Recognise a file that is missing or cut short, and name it."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from infotune.errors import UsageError
from infotune.request.training import ResumeRequest

_ENCODER_FILES = ("config.json", "model.safetensors", "tokenizer_config.json")
_OTHER_VOCABULARIES = ("*.model", "vocab.*")  # of a tokenizer that writes no tokenizer.json


class DamagedFileError(UsageError):
    """`study` is the folder whose `resume` can make the file again, if there is one."""

    def __init__(self, file: Path, study: Path | None = None, cure: str = "") -> None:
        if study:
            cure = f"Or make it again with `{resume_command(study)}`."
        state = "damaged" if file.exists() else "missing"
        super().__init__(f"{file} is {state}. Restore it from a copy. {cure}".strip())


def resume_command(study: Path | str, **totals: Any) -> str:
    return ResumeRequest(study=str(study), **totals).command()


def check_format(number: int, latest: int, folder: Path) -> None:
    if number > latest:
        raise UsageError(
            f"{folder} has format {number}, and this version of infotune reads "
            f"up to {latest}. Upgrade infotune."
        )


def is_whole(file: Path) -> bool:
    """Check a JSON or safetensors file. The latter's header states its length, and any hash."""
    try:
        if file.suffix == ".json":
            json.loads(file.read_bytes())
            return True
        # Opened first, since safetensors reports a forbidden file as a missing one.
        with file.open("rb") as stream, safe_open(file, "numpy") as tensors:
            stream.seek(8 + int.from_bytes(stream.read(8), "little"))
            stated = (tensors.metadata() or {}).get("sha256")
            return not stated or stated == hashlib.file_digest(stream, "sha256").hexdigest()
    except PermissionError as error:
        raise unreadable(file, error) from error
    except (OSError, ValueError, SafetensorError):
        return False


def unreadable(file: Path, error: OSError) -> UsageError:
    return UsageError(f"cannot read {file} ({error.strerror}). Check its permissions.")


def damaged_in_encoder(folder: Path, also: Sequence[str] = ()) -> list[Path]:
    """List the damaged files of an encoder that infotune saved."""
    names = [*also, *_ENCODER_FILES]
    has_other = any(any(folder.glob(pattern)) for pattern in _OTHER_VOCABULARIES)
    if (folder / "tokenizer.json").exists() or not has_other:
        names.append("tokenizer.json")
    return [folder / name for name in names if not is_whole(folder / name)]
