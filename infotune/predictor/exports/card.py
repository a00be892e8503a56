"""The README of an export, with the metadata that the Hugging Face Hub reads."""

from typing import Any

import yaml

from infotune.predictor.exports.check import Check
from infotune.predictor.predictor import Predictor
from infotune.reports.formats.escaping import markdown, markdown_code
from infotune.reports.formats.model_card import hub_metadata
from infotune.scoring.kinds import kind_of

_PIPELINE = """from transformers import pipeline

classify = pipeline("text-classification", model="path/to/this/folder", truncation=True)
classify([{"text": "A text"%s}])"""
_ONNX = """import onnxruntime
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
session = onnxruntime.InferenceSession("path/to/this/folder/model.onnx")
inputs = tokenizer(["A text"]%s, padding=True, truncation=True, return_tensors="np")
logits = session.run(None, dict(inputs))[0]"""
_FORMS = {
    "transformers": "Its weights were computed so that transformers' own classifier gives the "
    "original's outputs, which may take one more layer. Load it in float32, and do not fine-tune "
    "it further: some of those weights are very large.",
    "distilled": "transformers' own classifier cannot express the original, and was trained to "
    "copy its outputs on the training rows.",
    "onnx": "It computes what the original does, for any number of rows and any length.",
    "int8": "Its encoder is quantised to int8, so a row's outputs depend a little on its batch.",
}


def export_card(model: Predictor, form: str, check: Check, paired: bool, credit: str) -> str:
    about, is_onnx = model.about, form in ("onnx", "int8")
    front = hub_metadata(about.backbone) | {"pipeline_tag": "text-classification"}
    front |= {"library_name": "onnx"} if is_onnx else {}
    if check.scores:
        front["model-index"] = [_model_index(model, check.metric, check.scores[0])]
    if is_onnx:
        use = _ONNX % (', ["Its second text"]' * paired)
    else:
        use = _PIPELINE % (', "text_pair": "Its second text"' * paired)
    outputs = "The logits hold the decision rule and any temperature, so the highest is the class."
    if about.target.kind == "regression":
        outputs = "The outputs are in the labels' own units."
    elif about.target.kind == "multilabel":
        outputs = "The logits hold the thresholds: a label applies above 0, where its score is 0.5."
    if about.target.kind != "classification" and len(model.labels) > 1 and not is_onnx:
        outputs += " Give `pipeline` `top_k=None` for all of them."
    cut = ", as in training."
    if model.keep_tail:
        cut = ". The original kept a long text's end too, so the two may differ on long texts."
    title = kind_of(about.target).title
    backbone = front.get("base_model", "A local encoder")
    parts = [
        f"---\n{yaml.safe_dump(front)}---",
        f"# {markdown(about.task)}, fine-tuned with {markdown(about.objective)}",
        markdown(f"{backbone}, fine-tuned by infotune for {title}. {_FORMS[form]}"),
        f"{outputs} In their order, they stand for: {markdown(', '.join(model.labels))}",
        "## Use",
        markdown_code(use),
        f"`truncation=True` cuts a text at {model.settings.max_tokens} tokens{cut}",
        "## Comparison with the original",
        "\n".join(f"- {markdown(line)}" for line in check.sentences()),
        "## Limits",
        markdown(
            "The validation rows chose the model, so its score on new texts is likely to be lower. "
            f"The licences of the backbone and of the data apply. {credit}"
        ).strip(),
    ]
    return "\n\n".join(parts) + "\n"


def _model_index(model: Predictor, metric: str, score: float) -> dict[str, Any]:
    about = model.about
    result = {
        "task": {"type": "text-classification"},
        "dataset": {"name": about.task, "type": about.task, "split": "validation"},
        "metrics": [{"type": metric, "value": round(score, 4)}],
    }
    return {"name": f"{about.task}-{about.objective}", "results": [result]}
