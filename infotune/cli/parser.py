"""The commands, and the flags of the small ones."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

import infotune
from infotune.cli.data_flags import add_task_flags
from infotune.cli.flag_types import checked
from infotune.cli.model_flags import add_evaluate_flags, add_export_flags, add_predict_flags
from infotune.cli.study_flags import (
    add_analyze_flags,
    add_resume_flags,
    add_study_flags,
    add_tracking_flags,
)
from infotune.errors import UsageError
from infotune.search.options import number

_EXAMPLES = """examples:
  infotune search --task demo --objective cifm --preset smoke
  infotune search --task meld --time-limit 1h
  infotune search --data reviews.csv --text review --label stars --objective ce,spc
  infotune train --task meld --objective spc --published
  infotune analyze robustness runs/STUDY
  infotune predict runs/STUDY new.csv --out labelled.csv
  infotune export runs/STUDY --format onnx --out classifier"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="infotune", description=infotune.__doc__, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=infotune.__version__)
    commands = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")

    def command(name: str, job: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        added.add_argument(
            "--config",
            default=argparse.SUPPRESS,
            metavar="FILE",
            help="any of these flags, as YAML; those on the command line win",
        )
        return added

    search = command("search", "search for the best settings, re-run them on five seeds, report")
    add_study_flags(search, searches=True)
    train = command("train", "train given settings on five seeds and report, with no search")
    add_study_flags(train, searches=False)

    add_resume_flags(command("resume", "finish an interrupted study, or extend a finished one"))
    add_analyze_flags(command("analyze", "add one of the papers' analyses to a study's report"))

    report = command("report", "rebuild a study's report, or join several studies into one")
    report.add_argument("studies", nargs="+", type=Path, metavar="STUDY")
    report.add_argument("--out", type=Path, metavar="DIR", help="default: the study's report/")
    add_predict_flags(command("predict", "label the texts of a file with an exported model"))
    add_evaluate_flags(command("evaluate", "score a model on every row of a labelled file"))
    add_export_flags(command("export", "write a model in a form that runs without infotune"))

    add = command("list", "list studies and their results").add_argument
    add("folders", nargs="*", type=Path, metavar="DIR", help="default: runs/ and this folder")
    add("--json", action="store_true", help="print them as JSON")
    add = command(
        "status", "show what a study is doing, and the time that it has left"
    ).add_argument
    add("study", type=Path, metavar="STUDY")
    add("--json", action="store_true", help="print it as JSON")

    data = command("data", "show a task's splits, labels, overlap, licence and published scores")
    add_task_flags(data)
    form = data.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print the counts as JSON, a line for each task")
    form("--rows", action="store_true", help="print every row as a line of JSON")

    score = command("score", "score predictions for a task's test split")
    add_task_flags(score)
    score.add_argument(
        "file",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a label's name or id, or numbers, on each line; several files are joined",
    )
    score.add_argument("--json", action="store_true", help="print the score as JSON")

    ui = command("ui", "serve the MLflow UI, and print the link to the runs")
    ui.add_argument("study", nargs="?", type=Path, help="use the store that this study logged to")
    add_tracking_flags(ui.add_argument)
    ui.add_argument(
        "--port",
        type=checked(number(int, 1, 65535)),
        metavar="N",
        help="default: 5000, or a free one",
    )
    return parser
