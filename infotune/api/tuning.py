"""`infotune search` and `infotune train`, as a function."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from infotune.api.keywords import request_from_keywords
from infotune.api.results import StudyResults
from infotune.config import Value
from infotune.errors import StudyFailedError, UsageError, unknown
from infotune.messages import messages_on_stderr
from infotune.search.driver.start import run_study
from infotune.study.folder import check_unused
from infotune.trainables.objectives.base import Objective

if TYPE_CHECKING:
    import datasets
    import pandas as pd

    Frame: TypeAlias = pd.DataFrame | datasets.Dataset

PathOrName = str | os.PathLike[str]
ObjectiveOrName = str | type[Objective]


def tune(
    *,
    objective: ObjectiveOrName | Sequence[ObjectiveOrName] | None = None,
    task: PathOrName | Sequence[PathOrName] | None = None,
    data: "PathOrName | Frame | Mapping[str, Frame] | None" = None,
    text: str | None = None,
    text_pair: str | None = None,
    label: str | Sequence[str] | None = None,
    split_column: str | None = None,
    kind: str | None = None,
    skip_unlabelled: bool = False,
    label_separator: str | None = None,
    no_header: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    quoting: str | None = None,
    sheet: str | None = None,
    group: str | None = None,
    validation_size: float | None = None,
    test_size: float | None = None,
    split_seed: int | None = None,
    metric: str | Sequence[str] | None = None,
    model: PathOrName | None = None,
    preset: str | None = None,
    baselines: str | Sequence[str] | None = None,
    llm_url: str | None = None,
    llm_model: str | None = None,
    settings: Mapping[str, Value | Sequence[Value]] | None = None,
    search: bool = True,
    published: bool = False,
    space: PathOrName | None = None,
    trials: int | None = None,
    steps: int | None = None,
    sampler: str | None = None,
    pruner: str | None = None,
    search_seed: int | None = None,
    seeds: int | None = None,
    searches: int | None = None,
    time_limit: str | None = None,
    address: str | None = None,
    storage: PathOrName | None = None,
    checkpoint_every: str | None = None,
    concurrency: int | None = None,
    cpus_per_trial: float | None = None,
    gpus_per_trial: float | None = None,
    out: PathOrName | None = None,
    tracking_uri: PathOrName | None = None,
    experiment: str | None = None,
    keep: str | None = None,
    dry_run: bool = False,
    **other: Any,
) -> StudyResults | Any:
    """Search for the best settings, train them on several seeds, and write the report.

    Each keyword is the flag of that name in `infotune search`, and None gives the flag's default.
    While the study runs, the process's output goes to the study's log.

    Args:
        objective: One or several of `"ce"`, `"cifm"`, `"spc"` and so on, your subclass of
            `Objective`, or `"FILE.py:Name"`. The default is those three.
        task: One or several benchmarks or task files. Give either this or `data`.
        data: Your own: a pandas DataFrame, a `datasets.Dataset`, a dict of either by split, a
            file, a folder of splits, or `"hf:NAME"`.
        text: The column of `data` that holds the text. The default is `"text"`.
        text_pair: The column that holds the second text of a pair.
        label: The label's column, or a list of numeric targets or of columns of 0 and 1. The
            default is `"label"`.
        split_column: The column that says train, validation or test for each row.
        kind: `"classification"`, `"multilabel"` or `"regression"`. By default it is inferred.
        skip_unlabelled: Whether to leave out rows that have no label.
        label_separator: What joins several labels in one cell.
        no_header: Whether the file has no header. Its columns are then named from `"1"`.
        encoding: The file's encoding, such as `"cp1251"`. By default it is detected.
        delimiter: What separates the file's fields.
        quoting: `"csv"` if quotes enclose fields, and `"none"` if they are text.
        sheet: Which sheet of a workbook to read.
        group: The column whose rows stay in one split, such as a user's or a dialogue's.
        validation_size: A share or a number of rows to cut for validation. The default is 0.1.
        test_size: The same, for the test split.
        split_seed: The seed of that cut.
        metric: One or several metrics. Their mean ranks the trials.
        model: A text encoder's name on the Hugging Face Hub, or its folder.
        preset: `"auto"`, `"practical"`, `"paper"`, `"cpu"` or `"smoke"`.
        baselines: Any of `"tfidf"`, `"frozen"`, `"fasttext"`, `"bilstm"` and `"llm"`, or
            `"none"`. The default is the preset's.
        llm_url: The OpenAI-compatible server to which `"llm"` sends the test texts.
        llm_model: The model to ask there.
        settings: As `--set`. One value fixes a setting, and a list replaces its grid.
        search: False trains the given settings with no search, as `infotune train` does.
        published: With `search=False`, whether to start from the papers' best settings.
        space: `"paper"`, `"wide"`, or a YAML file of grids.
        trials: The number of trials for each task and objective.
        steps: Under `"practical"`, a run takes the epochs that make this many steps.
        sampler: How points are chosen: `"tpe"`, `"gp"`, `"random"` or `"grid"`.
        pruner: `"asha"` stops weak trials early, and `"none"` does not.
        search_seed: The seed of the sampler and of the trials.
        seeds: How many times the best settings are trained and tested. The default is 5.
        searches: How many independent searches to run. With several, each gives one seed.
        time_limit: A limit for the whole call, such as `"90m"`.
        address: A Ray cluster's head, `"auto"` or `"local"`.
        storage: A shared path or a bucket, for checkpoints and a copy of the study.
        checkpoint_every: How often a run saves itself. The default is `"60s"`.
        concurrency: How many runs train at once. By default, as many as fit.
        cpus_per_trial: The cores of each run. The default is 1.
        gpus_per_trial: From 0 to 1. By default, as many runs share a GPU as its memory allows.
        out: The study's folder, which must be new or empty.
        tracking_uri: The MLflow store.
        experiment: Its experiment. The default is MLFLOW_EXPERIMENT_NAME, else `"infotune"`.
        keep: `"all"` keeps every seed's weights, and `"best"` only the exported seed's.
        dry_run: Whether only to check everything, and to print the plan and its cost.

    Returns:
        The finished study, as `load_study` gives it. A dry run gives None.

    Raises:
        UsageError: A keyword or the data is wrong. Nothing has been trained.
        StudyFailedError: Training began, but a result is missing.

    Example:
        >>> study = infotune.tune(task="meld", objective=["ce", "spc"], settings={"epochs": 4})
        >>> study.results[["objective", "test_mean", "verdict"]]
    """
    keywords = dict(locals())
    for name in ("settings", "search", "other"):
        del keywords[name]
    overrides = _with_set_keyword(other.pop("set", None), settings or {})
    for name, value in other.items():
        if value is None or value is False:
            continue
        if name == "help":
            raise UsageError("tune() has no help keyword. Call help(infotune.tune).")
        raise unknown("keyword", name, [*keywords, "settings", "search"], owner="tune()")
    request = request_from_keywords(keywords, overrides, search)
    if request.out:
        check_unused(request.out)
    with messages_on_stderr(), torch.random.fork_rng(devices=[]):
        outcome = run_study(request)
    if outcome is None:
        return None
    study, report = outcome
    if report.failures:
        raise StudyFailedError("\n".join([*report.failures, f"The rest is in {study.path}"]))
    return StudyResults(study.path)


def _with_set_keyword(given: Any, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add `set="beta=0.1"`, which is accepted because every flag is a keyword."""
    if not given:
        return settings
    name, _, values = (given if isinstance(given, str) else ",".join(given)).partition("=")
    if name in settings:
        raise UsageError(f"both set and settings name {name}. Give its values once.")
    return {name: values, **settings}
