"""The commands that use a finished study or its model."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from infotune.request.base import Request, flag
from infotune.request.data import POSITIVE_HELP, FileOptions, ReadOptions
from infotune.request.training import AGAINST_HELP, Tracking
from infotune.request.values import ColumnNames, Count, Names

ExportFormat = Literal["transformers", "onnx"]


class ReportRequest(Request):
    """Rebuild a study's report, or join several studies into one."""

    name: ClassVar[str] = "report"

    studies: list[Path] = flag(..., "STUDY", "One or several folders.", positional=True)
    out: Path | None = flag(None, "DIR", "Where to write it. Default: the study's report/.")
    against: str | None = flag(None, "O", AGAINST_HELP)


class ListRequest(Request):
    """List studies and their results."""

    name: ClassVar[str] = "list"

    folders: list[Path] = flag([], "DIR", "Default: runs/ and this folder.", positional=True)
    as_json: bool = flag(False, "", "Print them as JSON.", name="json")


class StatusRequest(Request):
    """Show what a study is doing, and the time that it has left."""

    name: ClassVar[str] = "status"

    study: Path = flag(..., "STUDY", "Its folder.", positional=True)
    as_json: bool = flag(False, "", "Print it as JSON.", name="json")


class UiRequest(Request, Tracking):
    """Serve the MLflow UI, and print the link to the runs."""

    name: ClassVar[str] = "ui"

    study: Path | None = flag(None, "STUDY", "Use the store that it logged to.", positional=True)
    port: Annotated[int, Field(ge=1, le=65535)] | None = flag(
        None, "N", "Default: 5000, or a free one."
    )


class ModelRequest(Request):
    heading: ClassVar[str] = "The model"

    model: Path = flag(..., "MODEL", "A model's folder, or a study's.", positional=True)
    task: str | None = flag(None, "T", "Which of a study's tasks.")
    objective: str | None = flag(
        None, "O", "An objective's best seed, or ensemble. Default: the model to use."
    )
    trust_code: bool = flag(False, "", "Run the code of a head that a user wrote.")


class FileRequest(ModelRequest):
    heading: ClassVar[str] = "The input"

    file: Path = flag(
        ..., "FILE", "A table. For predict, also a .txt file of one text a line.", positional=True
    )
    text: ColumnNames | None = flag(
        None, "COL", "The column of texts. Default: the one that it was trained on, else text."
    )
    text_pair: str | None = flag(None, "COL", "The second text of a pair.")
    device: str | None = flag(
        None, "NAME", "Such as cpu or cuda:1. Default: a GPU if there is one."
    )
    min_accuracy: Annotated[float, Field(gt=0, lt=1)] | None = flag(
        None,
        "X",
        "Mark rows for review, so that the others are right that often, such as 0.95.",
        common=True,
    )


class PredictRequest(FileOptions, FileRequest):
    """Label the texts of a file with a model."""

    name: ClassVar[str] = "predict"

    out: Path = flag(..., "FILE.csv", "The file to write. It is required.", common=True)
    overwrite: bool = flag(False, "", "Replace that file if it exists.", common=True)
    copied: Names = flag(
        [], "COL[,COL]", "Columns to keep, such as an id.", name="copy", common=True
    )
    top_k: Count | None = flag(
        None, "K", "Give the K likeliest classes, in place of all probabilities.", common=True
    )
    explain: bool = flag(False, "", "Add the words that did most for each prediction.", common=True)


class EvaluateRequest(ReadOptions, FileRequest):
    """Score a model on every row of a labelled file."""

    name: ClassVar[str] = "evaluate"

    label: ColumnNames | None = flag(
        None, "COL[,COL]", "Default: the column that it was trained on, else label.", common=True
    )
    metric: Names = flag([], "M[,M]", "Default: the model's own.", common=True)
    by: str | None = flag(None, "COL", "Also score each value of this column.", common=True)
    positive: str | None = flag(None, "CLASS", POSITIVE_HELP)
    skip_unlabelled: bool = flag(False, "", "Leave out rows that have no label.", common=True)
    as_json: bool = flag(False, "", "Print the score as JSON.", name="json", common=True)


class ExportRequest(ModelRequest):
    """Write a model in a form that runs without infotune."""

    name: ClassVar[str] = "export"

    format: ExportFormat = flag(..., "NAME", "transformers or onnx. It is required.", common=True)
    out: Path = flag(..., "DIR", "A new or empty folder. It is required.", common=True)
    int8: bool = flag(False, "", "Quantise an ONNX model, to be smaller and faster.", common=True)
