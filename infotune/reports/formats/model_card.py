"""The README of an exported model."""

import re

import yaml

from infotune.config import Point, Reading, describe, show_score
from infotune.reports.data.fairness import layers_in_words
from infotune.reports.data.results import result_of
from infotune.reports.formats.escaping import markdown, markdown_code, markdown_table
from infotune.scoring.kinds import kind_of
from infotune.study.folder import Study
from infotune.study.plan import Arm

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?", re.ASCII)
_CALIBRATED = "of its logits over any `temperature`, plus any `biases`."
_RULES = {
    "classification": "The class is that of the highest logit plus any `offsets`. The "
    f"probabilities are the softmax {_CALIBRATED}",
    "multilabel": "A label applies where its logit plus its `offsets` is above 0. The "
    f"probabilities are the sigmoid {_CALIBRATED}",
    "regression": "Multiply its outputs by `spread`, and add `center`.",
}
_USE = """import infotune

model = infotune.load_model("path/to/this/folder")
model.predict({})"""


def hub_metadata(backbone: str) -> dict[str, object]:
    front: dict[str, object] = {"library_name": "transformers", "tags": ["infotune"]}
    return front | ({"base_model": backbone} if _HUB_NAME.fullmatch(backbone) else {})


def model_card(study: Study, arm: Arm, has_own_head: bool) -> str:
    task, result = study.plan.tasks[arm.task], result_of(study, arm)
    assert result is not None, "only an arm with a result has a model"
    run = study.runs[f"{arm.key}/seed-{result.exported_seed}"]
    front = hub_metadata(result.model)
    paired, classes = len(task.columns) == 2, task.target.kind != "regression"
    rows = ", ".join(f"{count:,} {split}" for split, count in task.rows.items())
    scores = [
        ["this model", show_score(run.validation_score), show_score(run.test_score)],
        [f"all {len(result.seeds)} seeds", str(result.validation), str(result.test)],
    ]
    rule = _RULES[task.target.kind] if classes or task.target.center else ""
    calibration = ""
    if run.calibration_error is not None:
        calibration = f" On those, the expected calibration error is {run.calibration_error:.1f}%."
    tail = ", and keep their start and their end" if result.settings.get("keep_tail") else ""
    example = '["A text"], ["Its second text"]' if paired else '["A text"]'
    if task.joining:
        example = f'pandas.read_csv("rows.csv", usecols={task.joining.columns}, dtype=str)'
    parts = [
        f"---\n{yaml.safe_dump(front)}---",
        f"# {markdown(arm.task)}, fine-tuned with {markdown(arm.objective)}",
        markdown(
            f"{front.get('base_model', 'A local encoder')}, fine-tuned by infotune for "
            f"{kind_of(task.target).title} of "
            f"{'text pairs' if paired else 'texts'}. This is seed {run.seed} at epoch "
            f"{run.best_epoch}, which did best on validation. The test split chose nothing."
        ),
        f"{'Classes' if classes else 'Targets'}, in the order of the outputs: "
        + markdown(", ".join(task.target.names)),
        "## Scores",
        markdown(f"By {result.metric_in_words}."),
        markdown_table(["", "validation", "test"], scores[: min(2, len(result.seeds))]),
        "## Use",
        markdown_code("import pandas\n" * bool(task.joining) + _USE.format(example)),
        "`AutoModel` and `AutoTokenizer` load the encoder alone. The head, in `head.safetensors`, "
        f"{_head_in_words(result.settings, arm, has_own_head)} {rule} `infotune.json` has these "
        "and the labels. `pipeline` cannot run this folder; "
        "`infotune export FOLDER --format transformers --out DIR` makes one that it can.",
        "## Training",
        *filter(None, [layers_in_words(arm)]),
        markdown_code(describe(result.settings)),
        markdown(f"Data: {rows} rows, fingerprint {task.fingerprint[:12]}. {task.credit}"),
        "## Limits",
        f"Texts are cut at {Reading._make(map(result.settings.get, Reading._fields))}{tail}. "
        f"The scores hold for texts like the test split's.{calibration} "
        "The licences of the backbone and of the data apply.",
    ]
    return "\n\n".join(parts) + "\n"


def _head_in_words(settings: Point, arm: Arm, has_own_head: bool) -> str:
    steps = ["reads the last hidden state of the first token"]
    if settings["pooling"] == "mean":
        steps = ["reads the mean of the tokens' last hidden states"]
    steps += ["their mean over a row's windows"] * (settings["windows"] != 1)
    if settings["native_head"]:
        steps.append("its family's dense layer and activation (`native.*`)")
    if has_own_head:
        return ", then ".join([*steps, "the head whose code is in `infotune.json`."])
    # Only a built-in objective's settings of these names say anything about its head.
    gaussian = (
        {} if arm.code else {n: settings[n] for n in ("normalize", "latent") if n in settings}
    )
    if not gaussian and settings["pooling"] == "first" and not settings["native_head"]:
        steps.append("a ReLU")
    steps += ["a scaling to length 1"] * bool(gaussian.get("normalize"))
    layers = ["`mean`", "`decoder`"][: 1 + ("latent" in gaussian)] if gaussian else ["`linear`"]
    return ", then ".join([*steps, *(f"the linear layer {name}" for name in layers)]) + "."
