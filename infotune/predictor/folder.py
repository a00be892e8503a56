"""A model folder that plain `transformers` can load: writing one, and reading its description."""

import json
import tempfile
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from infotune.models.description import Description
from infotune.study.damage import DamagedFileError, check_format, damaged_in_encoder, is_whole
from infotune.study.files import as_json
from infotune.study.migrate import MODEL_FORMAT, migrated_model
from infotune.study.own_files import Content, is_own, sha256, write_own
from infotune.trainables.backbone import save_tokenizer

HEAD_FILE, BACKBONE_FILE = "head.safetensors", "model.safetensors"
# `pipeline` would draw a random head and use it. With no labels it fails, and quotes this text.
_FAILS_IN_PIPELINE = {
    "id2label": {},
    "label2id": {},
    "function_to_apply": "this folder has no classifier for pipeline. Make one with "
    "`infotune export FOLDER --format transformers --out DIR`.",
}


def study_folder_of(model: Path) -> Path | None:
    """Return the study that a model's folder lies in, if it still lies in one."""
    above = model.resolve().parents
    inside = len(above) > 2 and above[1].name == "models" and (above[2] / "study.json").is_file()
    return above[2] if inside else None


def damaged_in_model(folder: Path) -> list[Path]:
    about = folder / "infotune.json"
    stated = json.loads(about.read_bytes()).get("sha256", {}) if is_whole(about) else {}
    damaged = damaged_in_encoder(folder, also=[about.name, HEAD_FILE])
    if stated and BACKBONE_FILE not in stated:  # it is TF-IDF alone
        damaged = [file for file in damaged if file.name != BACKBONE_FILE]
    return damaged or [folder / n for n, hashed in stated.items() if sha256(folder / n) != hashed]


def read_description(folder: Path) -> Description:
    file = folder / "infotune.json"
    try:
        content = json.loads(file.read_bytes())
        check_format(content["format"], MODEL_FORMAT, folder)
        return Description.model_validate(migrated_model(content))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(file, study_folder_of(folder)) from error


def write_model(
    folder: Path, about: Description, encoder: Any, tokenizer: Any, tensors: dict[str, Tensor]
) -> None:
    """Write a model into its study. The `encoder`'s weights are left out if no member reads it."""
    encoder.config.update(_FAILS_IN_PIPELINE)
    reads_it = about.reads_backbone or any(
        member.kind != "tfidf" for member in about.members.values()
    )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder.parent) as scratch:
        draft = Path(scratch)
        (encoder if reads_it else encoder.config).save_pretrained(draft)
        save_tokenizer(tokenizer, draft)
        save_file(tensors, draft / HEAD_FILE)
        hashes = {file.name: sha256(file) for file in sorted(draft.glob("*.safetensors"))}
        described = as_json(about.model_dump(mode="json") | {"sha256": hashes})
        # The hashes go first, so that a folder which is half rewritten counts as damaged.
        contents: dict[str, Content] = {"infotune.json": described.encode()}
        contents |= {file.name: file for file in draft.iterdir()}
        write_own(folder, contents, study_folder_of(folder))
    if not reads_it and (earlier := folder / BACKBONE_FILE).exists() and is_own(earlier):
        earlier.unlink()
