"""A model folder that plain `transformers` can load: writing one, and reading its description."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from infotune.config import Code, Frozen, Joining, Point, Settings, Target
from infotune.data.spec import column_readings
from infotune.errors import UsageError
from infotune.scoring.decision import STORED, DecisionRule
from infotune.study.damage import DamagedFileError, check_format, damaged_in_encoder
from infotune.study.files import as_json
from infotune.study.folder import Study
from infotune.study.migrate import MODEL_FORMAT, migrated_model
from infotune.study.own_files import Content, sha256, write_own
from infotune.study.plan import Arm
from infotune.study.runs import Run
from infotune.trainables.backbone import Backbone
from infotune.trainables.layers import with_weights
from infotune.trainables.objectives.base import Objective
from infotune.trainables.objectives.custom import load_class, type_of
from infotune.trainables.objectives.heads import LinearHead
from infotune.trainables.training.checkpoint import under
from infotune.trainables.training.weights import rule_in

LOCAL_BACKBONE = "a local encoder"  # in place of its path, which is no part of a model
HEAD_FILE = "head.safetensors"
NATIVE = "native."  # begins the names, in that file, of the layer before the head
# `pipeline` would draw a random head and use it. With no labels it fails, and quotes this text.
_FAILS_IN_PIPELINE = {
    "id2label": {},
    "label2id": {},
    "function_to_apply": "this folder has no classifier for pipeline. Make one with "
    "`infotune export FOLDER --format transformers --out DIR`.",
}


class Description(Frozen):
    """`infotune.json`."""

    format: int = MODEL_FORMAT
    backbone: str
    target: Target
    task: str
    objective: str
    seed: int
    settings: Point
    columns: tuple[str, ...] = ()  # of the text and any second text, if known
    joining: Joining | None = None  # if those are built from other columns
    id_column: str | None = None
    label_columns: tuple[str, ...] = ()  # of the user's data, if known
    revision: str | None = None  # the backbone's commit on the Hub
    own_objective: bool = False
    head_code: Code | None = None  # only if a user's objective has a head of its own
    # The decision rule and the calibration.
    offsets: tuple[float, ...] = ()
    temperature: float | None = None
    biases: tuple[float, ...] = ()
    coverage: tuple[tuple[float, int, int], ...] = ()
    sha256: dict[str, str] = {}  # of the weights' files

    @property
    def rule(self) -> DecisionRule:
        return DecisionRule(**self.model_dump(include=STORED))

    def head_maker(self, trust_code: bool) -> type[Objective]:
        if self.head_code and not trust_code:
            raise UsageError(
                f"this model's head is made by {self.head_code.file}, whose code it carries in "
                "infotune.json. If you trust it, pass --trust-code (trust_code=True in Python)."
            )
        if self.own_objective and not self.head_code:
            return Objective
        return type_of(self.objective, self.head_code, self.target.kind)

    def settings_for(self, objective: type[Objective]) -> Settings:
        """Read the settings that `objective`, which `head_maker` gave, has in common with these."""
        known = objective.settings_type.model_fields
        values = {name: value for name, value in self.settings.items() if name in known}
        return objective.settings_type.model_validate(values)

    def joinings(self, text: list[str] | None = None, pair: str | None = None) -> list[Joining]:
        """List the columns to look for in a table: those that were trained on, then the usual."""
        if self.joining:
            if (text and self.joining.text not in map(tuple, column_readings(text))) or pair:
                names = ", ".join(self.joining.columns)
                raise UsageError(f"this model reads the columns {names}. Give the table those.")
            return [self.joining]
        paired, usual = bool(pair) or len(self.columns) == 2, ("text", "text_pair")
        self.check_inputs(paired)
        if text and text[1:]:
            raise UsageError("this model was trained on one column of texts. Give --text one.")
        return [
            Joining(text=tuple(text or [first]), pair=pair or second if paired else None)
            for first, second in dict.fromkeys([self.columns + usual[len(self.columns) :], usual])
        ]

    def check_inputs(self, paired: bool) -> None:
        if self.columns and paired != (len(self.columns) == 2):
            if paired:
                raise UsageError("this model was trained on single texts. Give no second text.")
            raise UsageError("this model was trained on pairs. Give each text a second one.")


def study_folder_of(model: Path) -> Path | None:
    """Return the study that a model's folder lies in, if it still lies in one."""
    above = model.resolve().parents
    inside = len(above) > 2 and above[1].name == "models" and (above[2] / "study.json").is_file()
    return above[2] if inside else None


def damaged_in_model(folder: Path) -> list[Path]:
    if damaged := damaged_in_encoder(folder, also=["infotune.json", HEAD_FILE]):
        return damaged
    stated = json.loads((folder / "infotune.json").read_bytes()).get("sha256", {})
    return [folder / name for name, hashed in stated.items() if sha256(folder / name) != hashed]


def read_description(folder: Path) -> Description:
    file = folder / "infotune.json"
    try:
        content = json.loads(file.read_bytes())
        check_format(content["format"], MODEL_FORMAT, folder)
        return Description.model_validate(migrated_model(content))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(file, study_folder_of(folder)) from error


def export_model(
    study: Study, arm: Arm, run: Run, backbone: Backbone, card: Callable[[bool], str]
) -> None:
    """`card` gives the README, for a model that has a head of the user's own or has not."""
    task = study.plan.tasks[arm.task]
    tensors = load_file(study.weights_file(run))
    layers = Settings.model_validate({"layers": run.settings["layers"]}).layers
    model = with_weights(backbone.model, layers, under("encoder.", tensors))
    native = {name: tensor for name, tensor in tensors.items() if name.startswith(NATIVE)}
    model.config.update(_FAILS_IN_PIPELINE)
    description = Description(
        backbone=study.plan.model if not Path(study.plan.model).is_absolute() else LOCAL_BACKBONE,
        target=task.target,
        columns=task.columns,
        joining=task.joining,
        id_column=task.id_column,
        label_columns=task.label_columns,
        revision=study.plan.model_revision,
        own_objective=arm.code is not None,
        head_code=_head_code(arm.code, run.settings, model.config.hidden_size, task.target),
        **rule_in(tensors).model_dump(include=STORED),
        **run.model_dump(include={"task", "objective", "seed", "settings"}),
    )
    folder = study.model_folder(arm)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder.parent) as scratch:
        draft = Path(scratch)
        model.save_pretrained(draft)
        backbone.tokenizer.save_pretrained(draft)
        save_file(under("head.", tensors) | native, draft / HEAD_FILE)
        hashes = {file.name: sha256(file) for file in sorted(draft.glob("*.safetensors"))}
        about = as_json(description.model_dump(mode="json") | {"sha256": hashes})
        # The hashes go first, so that a folder which is half rewritten counts as damaged.
        contents: dict[str, Content] = {"infotune.json": about.encode()}
        contents |= {file.name: file for file in draft.iterdir()}
        contents["README.md"] = card(description.head_code is not None).encode()
        write_own(folder, contents, study.path)


def _head_code(code: Code | None, settings: Point, width: int, target: Target) -> Code | None:
    """Return the user's code, unless its head is the one that a plain objective would make."""
    if code is None:
        return None
    objective = load_class(code)
    own = objective(objective.settings_type.model_validate(settings), width, target)
    usual: Any = Objective.make_head(own, width, len(target.names))
    return None if type(own.head) is LinearHead and own.head.relu == usual.relu else code
