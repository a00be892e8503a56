"""The flags that name data and say how to read it, and the commands that only read it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from infotune.config import Kind
from infotune.errors import UsageError
from infotune.request.base import Flags, Request, flag
from infotune.request.values import (
    Character,
    ColumnNames,
    Encoding,
    Markers,
    Names,
    Seed,
    Size,
    SizeOrZero,
    TimeFormat,
    listed,
)

METRICS_HELP = (
    "What ranks the models: macro_f1, weighted_f1, accuracy, macro_recall, mcc, roc_auc, "
    "average_precision, f1:CLASS, precision:CLASS or recall:CLASS; micro_f1 for several labels; "
    "pearson, spearman, rmse or mae. Several are averaged."
)
POSITIVE_HELP = (
    "Which of two classes average_precision, f1, precision and recall are of. Default: the rarer."
)


class FileOptions(Flags):
    heading: ClassVar[str] = "How a file is read (found out, if not given)"

    no_header: bool = flag(False, "", "Name the columns by position, from 1.")
    encoding: Encoding | None = flag(None, "NAME", "Such as utf-8 or cp1251.")
    delimiter: Character | None = flag(None, "CHAR", "What separates fields, such as ';' or tab.")
    quoting: Literal["csv", "none"] | None = flag(
        None, "HOW", "csv if quotes enclose fields, and none if they are text."
    )
    sheet: str | None = flag(None, "NAME", "Which sheet of a workbook.")


class ReadOptions(FileOptions):
    label_separator: Character | None = flag(
        None, "CHAR", "What joins several labels in a cell: a character, or space."
    )


class Columns(ReadOptions):
    heading: ClassVar[str] = "Columns and splits of your own data"

    text: ColumnNames = flag(
        ["text"], "COL[,COL]", "The columns of texts or short values. Default: text.", common=True
    )
    label: ColumnNames = flag(
        ["label"],
        "COL[,COL]",
        "The column of labels, or several of numbers or of 0 and 1. Default: label.",
        common=True,
    )
    text_pair: str | None = flag(None, "COL", "The second text of a pair.")
    markers: Markers | None = flag(
        None, "OPEN,CLOSE", "Each row's label is about the words between these, such as '<e>,</e>'."
    )
    kind: Kind | None = flag(
        None, "KIND", "classification, multilabel or regression. Default: inferred."
    )
    skip_unlabelled: bool = flag(False, "", "Leave out rows that have no label.")
    split_column: str | None = flag(None, "COL", "Says train, validation or test for each row.")
    group: str | None = flag(None, "COL", "Rows that share its value stay in one split.")
    context: Annotated[int, Field(ge=0, le=100)] = flag(
        0, "N", "Each row also sees the N rows before it in its --group. meld has its own groups."
    )
    id: str | None = flag(None, "COL", "Names a row in the predictions and the mistakes.")
    time: str | None = flag(None, "COL", "Test is the latest rows, and validation those before.")
    time_format: TimeFormat | None = flag(
        None, "FORMAT", "How --time is written, such as '%d/%m/%y'. Default: found out."
    )
    keep_overlap: bool = flag(False, "", "Use every row, even if another split has its text.")
    validation_size: Size | None = flag(
        None,
        "X",
        "The share or number of rows, if that split is missing. Default: from 0.1 to 0.2.",
    )
    test_size: SizeOrZero | None = flag(
        None, "X", "The same, for the test split. With 0, scores are out of fold."
    )
    split_seed: Seed = flag(0, "N", "The seed of that cut. Default: 0.")


class Source(Flags):
    heading: ClassVar[str] = "The task"

    task: Names = flag(
        [],
        "T[,T]",
        "demo, a benchmark such as meld, all (the 13 benchmarks), or a task's YAML file.",
        common=True,
    )
    data: Any = flag(
        None,
        "PATH",
        "Your own: a file or several, a folder of splits, or hf:NAME[:CONFIG].",
        common=True,
    )
    metric: Names = flag([], "M[,M]", METRICS_HELP)
    positive: str | None = flag(None, "CLASS", POSITIVE_HELP)
    folds: Annotated[int, Field(ge=1, le=100)] | None = flag(
        None,
        "N",
        "Pool train and validation, and cut them into N folds. 1 is a single split. "
        "Default: 5 for little data of your own under practical, else 1.",
    )


class TaskFlags(Columns, Source):
    def check_together(self, spell: Callable[[str], str]) -> None:
        if bool(self.task) == (self.data is not None):
            raise UsageError(f"give one of {spell('task')} and {spell('data')}.")
        if isinstance(self.data, str) and not self.data:
            raise UsageError(f"{spell('data')} is empty. Give it a file, a folder or hf:NAME.")
        if self.task and (stray := [name for name in self.given(Columns) if name != "context"]):
            raise UsageError(
                f"{spell(stray[0])} goes with {spell('data')}. "
                f"With {spell('task')}, put it in a task file."
            )


class DataRequest(Request, TaskFlags):
    """Show a task's splits, labels, overlap, licence and published scores."""

    name: ClassVar[str] = "data"

    as_json: bool = flag(False, "", "Print the counts as JSON, a line a task.", name="json")
    rows: bool = flag(False, "", "Print every row as a line of JSON.")

    def check_together(self, spell: Callable[[str], str]) -> None:
        super().check_together(spell)
        if self.as_json and self.rows:
            raise UsageError(f"give only one of {spell('as_json')} and {spell('rows')}.")


class ScoreRequest(Request, TaskFlags):
    """Score predictions for a task's test split."""

    name: ClassVar[str] = "score"

    files: Annotated[list[Path], BeforeValidator(listed)] = flag(
        ...,
        "FILE",
        "A label's name or id, or numbers, on each line. Several files are joined.",
        positional=True,
    )
    as_json: bool = flag(False, "", "Print the score as JSON.", name="json")
