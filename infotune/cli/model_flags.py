"""The flags of the commands that use a finished model."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from infotune.cli.data_flags import add_file_flags, add_label_separator
from infotune.cli.flag_types import checked
from infotune.search.options import names, number
from infotune.study.names import EXPORT_FORMATS


def add_predict_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_flags(add)
    add("file", type=Path, metavar="FILE", help="a table, or a .txt file with a text on each line")
    add("--out", required=True, type=Path, metavar="FILE.csv")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    _add_input_flags(add)
    add("--copy", type=names, default=[], metavar="COL[,COL]", help="to keep, such as an id")
    add(
        "--top-k",
        type=checked(number(int, 1)),
        metavar="K",
        help="give the K likeliest classes, in place of every class's probability",
    )


def add_evaluate_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_flags(add)
    add("file", type=Path, metavar="FILE", help="a table of texts and labels")
    _add_input_flags(add)
    add(
        "--label",
        metavar="COL[,COL]",
        help="default: the column that it was trained on, else label",
    )
    add("--skip-unlabelled", action="store_true", help="leave out rows with no label")
    add_label_separator(add)
    add("--metric", type=names, default=[], metavar="M[,M]", help="default: the model's own")
    add("--json", action="store_true", help="print the score as JSON")


def add_export_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_flags(add)
    add("--format", required=True, choices=EXPORT_FORMATS, help="for pipeline, or ONNX Runtime")
    add("--int8", action="store_true", help="quantise the ONNX model, which is smaller and faster")
    add("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")


def _add_model_flags(add: Callable[..., Any]) -> None:
    add("model", type=Path, metavar="MODEL_OR_STUDY")
    add("--task", metavar="T", help="which of a study's tasks")
    add("--objective", metavar="O", help="which of its objectives (default: best on validation)")
    add("--trust-code", action="store_true", help="run the code of a head that a user wrote")


def _add_input_flags(add: Callable[..., Any]) -> None:
    add("--text", metavar="COL", help="default: the column that it was trained on, else text")
    add("--text-pair", metavar="COL", help="the second text of a pair")
    add_file_flags(add)
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
