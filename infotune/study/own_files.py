"""Write into a folder that its user may also write in, and lose nothing of theirs."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.study.files import atomically, write_bytes, write_json

LEDGER = ".written.json"  # the hashes of what infotune has written in its folder
_FOR_PEOPLE = (".md", ".tex", ".html", ".csv")

Content = bytes | Path


def sha256(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_own(folder: Path, contents: Mapping[str, Content], study: Path | None) -> None:
    """Write these files in their order. A path among the contents is moved.

    Outside a `study`, a file that is in the way is refused. In one, a document that the user has
    edited stays, and any other file that infotune cannot vouch for is kept under `superseded/`.
    """
    ledger, new = _ledger(folder), {name: sha256(each) for name, each in contents.items()}
    present = {name: sha256(folder / name) for name in contents if (folder / name).exists()}
    for name, found in present.items():
        if found == new[name] or found in ledger.get(name, ()):
            continue
        file, content = folder / name, contents[name]
        if study is None:
            raise UsageError(
                f"{file} has been edited, or is not infotune's, and is never overwritten. "
                "Move it, or give --out another folder."
            )
        if name in ledger and file.suffix in _FOR_PEOPLE and not _is_cut_short(file, content):
            del new[name]
            beside = file.with_stem(f"{file.stem}.new")
            if beside.name not in ledger:
                user_log.info(f"{file} has been edited, and stays. Its new form is {beside.name}.")
            write_own(folder, {beside.name: content}, study)
        else:
            set_aside(file, study)
    # Both hashes count, in case this is cut off between the ledger and a file.
    entries = {name: sorted({hashed, present.get(name, hashed)}) for name, hashed in new.items()}
    if any(hashed not in ledger.get(name, ()) for name, hashed in new.items()):
        write_json(folder / LEDGER, _ledger(folder) | entries)
    for name in (name for name, hashed in new.items() if hashed != present.get(name)):
        if isinstance(content := contents[name], bytes):
            write_bytes(folder / name, content)
        else:
            with atomically(folder / name) as draft:
                content.replace(draft)


def is_own(file: Path) -> bool:
    return sha256(file) in _ledger(file.parent).get(file.name, ())


def set_aside(file: Path, study: Path) -> None:
    """Keep a copy of a file that is about to be replaced."""
    kept = study / "superseded" / file.relative_to(study)
    with atomically(kept.with_stem(f"{file.stem}-{sha256(file)[:8]}")) as draft:
        shutil.copyfile(file, draft)


def _is_cut_short(file: Path, content: Content) -> bool:
    return isinstance(content, bytes) and content.startswith(file.read_bytes())


def _ledger(folder: Path) -> dict[str, list[str]]:
    """Read the ledger. Without one, no file counts as infotune's, which is the safe side."""
    try:
        return dict(json.loads((folder / LEDGER).read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}
