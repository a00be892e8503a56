"""The flags of the commands that train."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from infotune.cli.data_flags import add_column_flags, add_task_flags
from infotune.cli.flag_types import checked, type_of
from infotune.search.options import CHOICES, DEFAULT_OBJECTIVES, assignment, names, number
from infotune.study.names import ANALYSES


def add_study_flags(parser: argparse.ArgumentParser, searches: bool) -> None:
    add_task_flags(parser)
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
        type=type_of("baselines"),
        metavar="NAME[,NAME]",
        help="tfidf, frozen, fasttext, bilstm, llm, or none (default: tfidf, and under practical "
        "frozen too); llm sends the test texts to --llm-url",
    )
    add(
        "--llm-url",
        type=type_of("llm_url"),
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
        type=checked(assignment),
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
            type=type_of("trials"),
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
            type=type_of("search_seed"),
            default=0,
            metavar="N",
            help="seeds the sampler and the trials (default: 0)",
        )
    add(
        "--steps",
        type=type_of("steps"),
        metavar="N",
        help="under practical, a run takes the epochs that make this many steps (default: as many "
        "as suit the data and the time)",
    )
    add(
        "--seeds",
        type=type_of("seeds"),
        metavar="N",
        help="re-runs for the test report (default: 5)",
    )
    if searches:
        add(
            "--searches",
            type=type_of("searches"),
            default=1,
            metavar="N",
            help="independent searches, whose winners then run on one seed each (default: 1)",
        )
        _add_time_limit(add)
    _add_cluster_flags(parser)

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="DIR", help="the study folder (default: a new one in runs/)")
    add_tracking_flags(add)
    add(
        "--keep",
        choices=CHOICES["keep"],
        default="all",
        help="whose weights to keep: every seed's (default), or the exported seed's",
    )
    add("--dry-run", action="store_true", help="check everything; print the plan and its cost")


def add_resume_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", metavar="STUDY", help="its folder, or its place in a storage")
    add("--trials", type=type_of("trials"), metavar="N", help="the new total for each objective")
    add("--seeds", type=type_of("seeds"), metavar="N", help="the new total")
    add("--searches", type=type_of("searches"), metavar="N", help="the new total, each for a seed")
    _add_time_limit(add)
    _add_reopening_flags(parser)


def add_analyze_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("analysis", choices=ANALYSES, metavar="NAME", help=", ".join(ANALYSES))
    add("study", metavar="STUDY", help="its folder, or its place in a storage")
    add("--task", type=names, default=[], metavar="T[,T]", help="only these of its tasks")
    add("--objective", type=names, default=[], metavar="O[,O]", help="only these objectives")
    add("--seeds", type=checked(number(int, 1)), metavar="N", help="only the first N seeds")
    add(
        "--levels",
        type=checked(_levels),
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
        type=checked(_varied_setting),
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
    add_column_flags(add)
    _add_reopening_flags(parser)


def _add_reopening_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="where to fetch it to (default: in runs/)")
    add("--tracking-uri", metavar="URI", help="the MLflow store (default: the study's)")
    add("--experiment", metavar="NAME", help="in MLflow (default: the study's)")
    _add_cluster_flags(parser, "All but the address default to the study's own.")


def _add_time_limit(add: Callable[..., Any]) -> None:
    add(
        "--time-limit",
        type=type_of("time_limit"),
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
        type=type_of("checkpoint_every"),
        metavar="TIME",
        help="how often a run saves itself; 0s for after every epoch (default: 60s)",
    )
    add(
        "--concurrency",
        type=type_of("concurrency"),
        metavar="N",
        help="runs at once (default: as many as fit)",
    )
    add("--cpus-per-trial", type=type_of("cpus_per_trial"), metavar="X", help="default: 1")
    add(
        "--gpus-per-trial",
        type=type_of("gpus_per_trial"),
        metavar="X",
        help="0 to 1 (default: as many runs share a GPU as its memory allows)",
    )


def add_tracking_flags(add: Callable[..., Any]) -> None:
    add(
        "--tracking-uri",
        metavar="URI",
        help="the MLflow store (default: MLFLOW_TRACKING_URI, else runs/mlflow.db)",
    )
    add(
        "--experiment",
        metavar="NAME",
        help="in MLflow (default: MLFLOW_EXPERIMENT_NAME, else infotune)",
    )


def _levels(text: str) -> list[float]:
    return [number(float, 0, 1e6)(level) for level in names(text)]


def _varied_setting(text: str) -> tuple[str, list[str]]:
    return assignment(text) if "=" in text else (text.replace("-", "_"), [])
