"""The README of an export, with the metadata that the Hugging Face Hub reads."""

import json
from typing import Any

import yaml

from infotune.data.inputs import joining_code
from infotune.predictor.cards import hub_metadata
from infotune.predictor.exports.check import Check
from infotune.predictor.exports.classifiers import is_stock
from infotune.predictor.exports.formats import onnx_outputs
from infotune.predictor.predictor import Predictor
from infotune.reports.formats.escaping import markdown, markdown_code
from infotune.scoring.kinds import kind_of

_PIPELINE = """from transformers import pipeline

classify = pipeline("text-classification", model="path/to/this/folder", %s=True)
classify([{"text": %s%s}])"""
_ONNX = """import onnxruntime
from transformers import AutoConfig, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
session = onnxruntime.InferenceSession("path/to/this/folder/model.onnx")
inputs = tokenizer([%s]%s, padding=True, return_tensors="np")
%s = session.run(None, dict(inputs))"""
_REVIEW = """

# Mark rows for review, so that the others are right 95% of the time.
assured = AutoConfig.from_pretrained("path/to/this/folder").assured_accuracies
least = min((level for level, accuracy in assured if accuracy >= 0.95), default=2)
review = (probabilities[range(len(logits)), logits.argmax(1)] < least)"""
_JOINING = "It was trained on a table. Build the input for a `row` of it like this:"
_FORMS = {
    "stock": "It is a stock sequence classifier.",
    "transformers": "No stock class computes it, so it carries `modeling_infotune.py`, and loads "
    "only with `trust_remote_code=True`.",
    "onnx": "It takes any number of rows of any length.",
    "int8": "Its encoder is quantised to int8, so a row's outputs depend a little on its batch.",
}
_OUTPUTS = {
    "classification": "The logits hold the decision rule, so the highest is the class.",
    "multilabel": "The logits hold the thresholds, so a label applies above 0.",
    "regression": "The outputs are in the labels' own units.",
}


def export_card(model: Predictor, form: str, check: Check, paired: bool, credit: str) -> str:
    about, is_onnx = model.about, form in ("onnx", "int8")
    form = "stock" if not is_onnx and is_stock(model) else form
    front = hub_metadata(about.backbone) | {"pipeline_tag": "text-classification"}
    front |= {"library_name": "onnx"} if is_onnx else {}
    if check.scores:
        front["model-index"] = [_model_index(model, check, check.scores[0])]
    outputs, has_classes = [_OUTPUTS[about.target.kind]], about.target.kind != "regression"
    example = json.dumps(f"A {about.marked('text')}")
    if is_onnx:
        use = _ONNX % (
            example,
            ', ["Its second text"]' * paired,
            f"[{', '.join(onnx_outputs(model))}]",
        )
        if about.coverage:
            use += _REVIEW + " | unfamiliar" * bool(about.familiarity)
        outputs += ["`unfamiliar` marks a row that is unlike the training rows."] * bool(
            about.familiarity
        )
        outputs += ["`probabilities` are calibrated."] * has_classes
    else:
        keyword = "truncation" if form == "stock" else "trust_remote_code"
        use = _PIPELINE % (keyword, example, ', "text_pair": "Its second text"' * paired)
        outputs += [
            "`pipeline`'s scores include that rule. For calibrated probabilities, add "
            "`model.config.calibration_offsets` to the logits."
        ] * has_classes
        if about.target.kind != "classification" and len(model.labels) > 1:
            outputs.append("Give `pipeline` `top_k=None` for all outputs.")
    backbone, title = front.get("base_model", "A local encoder"), kind_of(about.target).title
    how, made = "the ensemble", f"An ensemble of {', '.join(about.coefficients)}, built"
    if about.seed is not None or not is_onnx:
        objective = next(iter(about.coefficients)).partition("/")[0]
        how, made = f"fine-tuned with {objective}", f"{backbone}, fine-tuned"
    reading = f"Its encoder reads {model.settings.reading} of a row: "
    reading += f"of a longer text, {about.kept_of_a_text}."
    parts = [
        f"---\n{yaml.safe_dump(front)}---",
        markdown(f"# {about.task}, {how}"),
        markdown(f"{made} by infotune for {title}.") + f" {_FORMS[form]}",
        " ".join([*outputs, "In their order, the outputs stand for:"]),
        markdown(", ".join(about.target.names)),
        "## Use",
        markdown_code(use),
        *([_JOINING, markdown_code(joining_code(about.joining))] if about.joining else []),
        *[reading] * bool(model.ensemble.readers),
        "## Comparison with the original",
        "\n".join(f"- {markdown(line)}" for line in check.sentences()),
        "## Limits",
        markdown(
            "The validation rows chose the model, so its score on new texts is likely to be lower. "
            * (check.split == "validation")
            + f"The licences of the backbone and of the data apply. {credit}"
        ).strip(),
    ]
    return "\n\n".join(parts) + "\n"


def _model_index(model: Predictor, check: Check, score: float) -> dict[str, Any]:
    about = model.about
    result = {
        "task": {"type": "text-classification"},
        "dataset": {"name": about.task, "type": about.task, "split": check.split},
        "metrics": [{"type": check.metric, "value": round(score, 4)}],
    }
    return {"name": f"{about.task}-{about.objective}", "results": [result]}
