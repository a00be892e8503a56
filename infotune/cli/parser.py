"""The commands' flags."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import infotune
from infotune.errors import UsageError
from infotune.search.options import CHOICES, DEFAULT_OBJECTIVES, READERS, assignment, names, number
from infotune.study.names import ANALYSES, EXPORT_FORMATS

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
    _add_study_flags(search, searches=True)
    train = command("train", "train given settings on five seeds and report, with no search")
    _add_study_flags(train, searches=False)

    _add_resume_flags(command("resume", "finish an interrupted study, or extend a finished one"))
    _add_analyze_flags(command("analyze", "add one of the papers' analyses to a study's report"))

    report = command("report", "rebuild a study's report, or join several studies into one")
    report.add_argument("studies", nargs="+", type=Path, metavar="STUDY")
    report.add_argument("--out", type=Path, metavar="DIR", help="default: the study's report/")
    _add_predict_flags(command("predict", "label the texts of a file with an exported model"))
    _add_evaluate_flags(command("evaluate", "score a model on every row of a labelled file"))
    _add_export_flags(command("export", "write a model in a form that runs without infotune"))

    add = command("list", "list studies and their results").add_argument
    add("folders", nargs="*", type=Path, metavar="DIR", help="default: runs/ and this folder")
    add("--json", action="store_true", help="print them as JSON")
    add = command(
        "status", "show what a study is doing, and the time that it has left"
    ).add_argument
    add("study", type=Path, metavar="STUDY")
    add("--json", action="store_true", help="print it as JSON")

    data = command("data", "show a task's splits, labels, overlap, licence and published scores")
    _add_task_flags(data)
    form = data.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print the counts as JSON, a line for each task")
    form("--rows", action="store_true", help="print every row as a line of JSON")

    score = command("score", "score predictions for a task's test split")
    _add_task_flags(score)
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
    _add_tracking_uri(ui.add_argument)
    ui.add_argument(
        "--port",
        type=_checked(number(int, 1, 65535)),
        metavar="N",
        help="default: 5000, or a free one",
    )
    return parser


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_flags(add)
    add("file", type=Path, metavar="FILE", help="a table, or a .txt file with a text on each line")
    add("--out", required=True, type=Path, metavar="FILE.csv")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    _add_input_flags(add)
    add("--copy", type=names, default=[], metavar="COL[,COL]", help="to keep, such as an id")
    add(
        "--top-k",
        type=_checked(number(int, 1)),
        metavar="K",
        help="give the K likeliest classes, in place of every class's probability",
    )


def _add_evaluate_flags(parser: argparse.ArgumentParser) -> None:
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
    _add_label_separator(add)
    add("--metric", type=names, default=[], metavar="M[,M]", help="default: the model's own")
    add("--json", action="store_true", help="print the score as JSON")


def _add_export_flags(parser: argparse.ArgumentParser) -> None:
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
    _add_file_flags(add)
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def _add_file_flags(add: Callable[..., Any]) -> None:
    add("--no-header", action="store_true", help="name the columns by position, from 1")
    add("--encoding", metavar="NAME", help="such as utf-8 or cp1251 (default: detected)")
    add("--delimiter", metavar="CHAR", help="such as ';' or tab (default: detected)")
    add("--quoting", choices=CHOICES["quoting"], help="whether quotes enclose fields, or are text")
    add("--sheet", metavar="NAME", help="of a workbook (default: the one that has the columns)")


def _add_label_separator(add: Callable[..., Any]) -> None:
    add("--label-separator", metavar="CHAR", help="joins several labels in a cell, or space")


def _add_task_flags(parser: argparse.ArgumentParser) -> None:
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
    _add_column_flags(group.add_argument)


def _add_column_flags(add: Callable[..., Any]) -> None:
    add("--text", metavar="COL", help="default: text")
    add("--text-pair", metavar="COL", help="the second text of a pair")
    add("--label", metavar="COL[,COL]", help="default: label")
    add("--split-column", metavar="COL", help="says train, validation or test for each row")
    add("--kind", choices=CHOICES["kind"], help="default: inferred")
    _add_label_separator(add)
    _add_file_flags(add)
    add("--group", metavar="COL", help="rows that share its value stay in one split")
    for split in ("validation", "test"):
        add(
            f"--{split}-size",
            type=_type_of(f"{split}_size"),
            metavar="X",
            help=f"a share or a number of rows, if the data has no {split} split (default: 0.1)",
        )
    add("--split-seed", type=_type_of("split_seed"), metavar="N", help="of that cut (default: 0)")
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


def _add_study_flags(parser: argparse.ArgumentParser, searches: bool) -> None:
    _add_task_flags(parser)
    add = parser.add_argument_group("what to train").add_argument
    add(
        "--objective",
        default=list(DEFAULT_OBJECTIVES),
        type=names,
        metavar="O[,O]",
        help="ce (or mse), cifm, spc; ifm, pc, cifm-mine; ce-cp, ce-at, ce-scl, vib, mine-ib, "
        "meib; or your own as FILE.py:Name (default: ce,cifm,spc)",
    )
    add("--model", metavar="NAME_OR_FOLDER", help="a text encoder (default: the preset's)")
    add(
        "--preset",
        default="auto",
        choices=CHOICES["preset"],
        help="backbone, protocol and budget (default: auto, which is paper for a benchmark on a "
        "GPU, else practical)",
    )
    add(
        "--baselines",
        type=_type_of("baselines"),
        metavar="NAME[,NAME]",
        help="tfidf, frozen, fasttext, bilstm, llm, or none (default: tfidf, and under practical "
        "frozen too); llm sends the test texts to --llm-url",
    )
    add(
        "--llm-url",
        type=_type_of("llm_url"),
        metavar="URL",
        help="for llm: an OpenAI-compatible server, such as http://localhost:8000/v1; "
        "any key goes in INFOTUNE_LLM_KEY",
    )
    add("--llm-model", metavar="NAME", help="for llm: the model to ask there")
    add(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        type=_checked(assignment),
        metavar="NAME=V[,V]" if searches else "NAME=V",
        help="fix a setting, such as beta, epochs, learning_rate or recipe"
        + ("; several values replace its grid" if searches else ""),
    )
    if searches:
        add("--space", default="paper", help="paper (default), wide, or a YAML file of grids")
    else:
        add("--published", action="store_true", help="start from the papers' best settings")

    add = parser.add_argument_group("budget").add_argument
    if searches:
        add(
            "--trials",
            type=_type_of("trials"),
            metavar="N",
            help="for each task and objective (default: the preset's, or the whole grid)",
        )
        add(
            "--sampler",
            choices=CHOICES["sampler"],
            default="tpe",
            help="how points are chosen (default: tpe); grid tries every point",
        )
        add(
            "--pruner",
            choices=CHOICES["pruner"],
            default="asha",
            help="how weak trials are stopped early (default: asha)",
        )
        add(
            "--search-seed",
            type=_type_of("search_seed"),
            default=0,
            metavar="N",
            help="seeds the sampler and the trials (default: 0)",
        )
    add(
        "--steps",
        type=_type_of("steps"),
        metavar="N",
        help="under practical, a run takes the epochs that make this many steps (default: as many "
        "as suit the data and the time)",
    )
    add(
        "--seeds",
        type=_type_of("seeds"),
        metavar="N",
        help="re-runs for the test report (default: 5)",
    )
    if searches:
        add(
            "--searches",
            type=_type_of("searches"),
            default=1,
            metavar="N",
            help="independent searches, whose winners then run on one seed each (default: 1)",
        )
        _add_time_limit(add)
    _add_cluster_flags(parser)

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="DIR", help="the study folder (default: a new one in runs/)")
    _add_tracking_uri(add)
    add(
        "--keep",
        choices=CHOICES["keep"],
        default="all",
        help="whose weights to keep: every seed's (default), or the exported seed's",
    )
    add("--dry-run", action="store_true", help="check everything; print the plan and its cost")


def _add_resume_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", metavar="STUDY", help="its folder, or its place in a storage")
    add("--trials", type=_type_of("trials"), metavar="N", help="the new total for each objective")
    add("--seeds", type=_type_of("seeds"), metavar="N", help="the new total")
    add("--searches", type=_type_of("searches"), metavar="N", help="the new total, each for a seed")
    _add_time_limit(add)
    _add_reopening_flags(parser)


def _add_analyze_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("analysis", choices=ANALYSES, metavar="NAME", help=", ".join(ANALYSES))
    add("study", metavar="STUDY", help="its folder, or its place in a storage")
    add("--task", type=names, default=[], metavar="T[,T]", help="only these of its tasks")
    add("--objective", type=names, default=[], metavar="O[,O]", help="only these objectives")
    add("--seeds", type=_checked(number(int, 1)), metavar="N", help="only the first N seeds")
    add(
        "--levels",
        type=_checked(_levels),
        default=[],
        metavar="X[,X]",
        help="percent of the rows for low-data, or of the labels for label-noise; "
        "L2 norms for robustness",
    )
    add(
        "--vary",
        action="extend",
        nargs="+",
        default=[],
        type=_checked(_varied_setting),
        metavar="NAME[=V,V]",
        help="for sensitivity: only these settings, over their grids or these values",
    )
    add("--dry-run", action="store_true", help="check everything; print the plan and its cost")
    add = parser.add_argument_group("the other data of ood and transfer").add_argument
    add(
        "--target",
        metavar="T[,T]",
        help="a benchmark, all, a task's YAML file, or your own file, folder or hf:NAME "
        "(default for ood: goemotions)",
    )
    _add_column_flags(add)
    _add_reopening_flags(parser)


def _add_reopening_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="where to fetch it to (default: in runs/)")
    add("--tracking-uri", metavar="URI", help="the MLflow store (default: the study's)")
    _add_cluster_flags(parser, "All but the address default to the study's own.")


def _add_time_limit(add: Callable[..., Any]) -> None:
    add(
        "--time-limit",
        type=_type_of("time_limit"),
        metavar="TIME",
        help="for the whole command, such as 90m or 2h; practical also sizes its plan to it",
    )


def _add_cluster_flags(parser: argparse.ArgumentParser, remark: str | None = None) -> None:
    add = parser.add_argument_group("where to run", remark).add_argument
    add(
        "--address",
        metavar="HOST:PORT",
        help="a Ray cluster's head, auto, or local (default: RAY_ADDRESS, else local)",
    )
    add(
        "--storage",
        metavar="URI",
        help="a shared path, s3:// or gs://, for checkpoints and a copy of the study "
        "(default: INFOTUNE_STORAGE, else none)",
    )
    add(
        "--checkpoint-every",
        type=_type_of("checkpoint_every"),
        metavar="TIME",
        help="how often a run saves itself; 0s for after every epoch (default: 60s)",
    )
    add(
        "--concurrency",
        type=_type_of("concurrency"),
        metavar="N",
        help="runs at once (default: as many as fit)",
    )
    add("--cpus-per-trial", type=_type_of("cpus_per_trial"), metavar="X", help="default: 1")
    add(
        "--gpus-per-trial",
        type=_type_of("gpus_per_trial"),
        metavar="X",
        help="0 to 1 (default: as many runs share a GPU as its memory allows)",
    )


def _add_tracking_uri(add: Callable[..., Any]) -> None:
    add(
        "--tracking-uri",
        metavar="URI",
        help="the MLflow store (default: MLFLOW_TRACKING_URI, else runs/mlflow.db)",
    )


def _checked(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap a reader, since argparse would replace the text of its `ValueError`."""

    def checked(text: str) -> Any:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _type_of(option: str) -> Callable[[str], Any]:
    return _checked(READERS[option])


def _levels(text: str) -> list[float]:
    return [number(float, 0, 1e6)(level) for level in names(text)]


def _varied_setting(text: str) -> tuple[str, list[str]]:
    return assignment(text) if "=" in text else (text.replace("-", "_"), [])
