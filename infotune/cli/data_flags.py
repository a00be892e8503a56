"""The flags that name data and say how to read it."""

import argparse
from collections.abc import Callable
from typing import Any

from infotune.cli.flag_types import type_of
from infotune.search.options import CHOICES, names


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the data")
    either = group.add_mutually_exclusive_group(required=True).add_argument
    either(
        "--task",
        type=names,
        metavar="T[,T]",
        help="demo, a benchmark such as meld, all (the 13 benchmarks), or a task's YAML file",
    )
    either(
        "--data", metavar="PATH", help="your own: a file, a folder of splits, or hf:NAME[:CONFIG]"
    )
    add_column_flags(group.add_argument)


def add_column_flags(add: Callable[..., Any]) -> None:
    add("--text", metavar="COL", help="default: text")
    add("--text-pair", metavar="COL", help="the second text of a pair")
    add("--label", metavar="COL[,COL]", help="default: label")
    add("--split-column", metavar="COL", help="says train, validation or test for each row")
    add("--kind", choices=CHOICES["kind"], help="default: inferred")
    add_label_separator(add)
    add_file_flags(add)
    add("--group", metavar="COL", help="rows that share its value stay in one split")
    for split in ("validation", "test"):
        add(
            f"--{split}-size",
            type=type_of(f"{split}_size"),
            metavar="X",
            help=f"a share or a number of rows, if the data has no {split} split (default: 0.1)",
        )
    add("--split-seed", type=type_of("split_seed"), metavar="N", help="of that cut (default: 0)")
    add("--skip-unlabelled", action="store_true", help="leave out rows with no label")
    add(
        "--metric",
        type=names,
        default=[],
        metavar="M[,M]",
        help="macro_f1, weighted_f1, accuracy, macro_recall, mcc, roc_auc, average_precision, "
        "f1:CLASS, precision:CLASS or recall:CLASS; micro_f1 for several labels; "
        "pearson, spearman, rmse or mae",
    )


def add_file_flags(add: Callable[..., Any]) -> None:
    add("--no-header", action="store_true", help="name the columns by position, from 1")
    add("--encoding", metavar="NAME", help="such as utf-8 or cp1251 (default: detected)")
    add("--delimiter", metavar="CHAR", help="such as ';' or tab (default: detected)")
    add("--quoting", choices=CHOICES["quoting"], help="whether quotes enclose fields, or are text")
    add("--sheet", metavar="NAME", help="of a workbook (default: the one that has the columns)")


def add_label_separator(add: Callable[..., Any]) -> None:
    add("--label-separator", metavar="CHAR", help="joins several labels in a cell, or space")
