"""The commands that train: `search`, `train`, `resume` and `analyze`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from infotune.cards import CARDS, cards_in
from infotune.config import Code, Value
from infotune.errors import UsageError
from infotune.request.base import Flags, Request, flag
from infotune.request.data import METRICS_HELP, Columns, TaskFlags
from infotune.request.objectives import OBJECTIVE_NAMES, resolve_objective
from infotune.request.values import (
    Assignments,
    Count,
    Duration,
    Interval,
    Names,
    Repeats,
    Seed,
    Url,
    by_name,
    split,
)

USUAL_SEEDS = 5
BaselineName = Literal["ce", "tfidf", "frozen", "fasttext", "bilstm", "llm", "none"]
AnalysisName = Literal[
    "ood", "low-data", "label-noise", "robustness", "transfer", "representation", "sensitivity"
]
AGAINST_HELP = "The objective that the others are compared with. Default: ce, or else the first."
_TIME_LIMIT_HELP = "For the whole command, such as 90m or 2h."
_DRY_RUN_HELP = "Check everything, and print the plan and its cost."
_STUDY_HELP = "Its folder, or its place in a storage."


def _known_cards(text: str) -> str:
    cards_in(text)
    return text


class Tracking(Flags):
    heading: ClassVar[str] = "MLflow"

    tracking_uri: str | None = flag(
        None, "URI", "The store. Default: the study's, MLFLOW_TRACKING_URI or runs/mlflow.db."
    )
    experiment: str | None = flag(
        None, "NAME", "Its experiment. Default: the study's, MLFLOW_EXPERIMENT_NAME or infotune."
    )


class Placement(Flags):
    heading: ClassVar[str] = "Where to run (a study remembers all but the address)"

    address: str | None = flag(
        None, "HOST:PORT", "A Ray cluster's head, auto or local. Default: RAY_ADDRESS or local."
    )
    storage: str | None = flag(
        None,
        "URI",
        "A shared path, s3:// or gs://, for checkpoints and a copy of the study. "
        "Default: INFOTUNE_STORAGE or none.",
    )
    checkpoint_every: Interval | None = flag(
        None, "TIME", "How often a run saves itself. 0s is after every epoch. Default: 60s."
    )
    concurrency: Count | None = flag(None, "N", "The runs at once. Default: as many as fit.")
    cpus_per_trial: Annotated[float, Field(ge=0.01)] | None = flag(
        None, "X", "The cores of each run. Default: 1."
    )
    gpus_per_trial: Annotated[float, Field(ge=0)] | None = flag(
        None, "X", "From 0 to 1. Default: as many runs share a GPU as its memory allows."
    )


class Training(Flags):
    heading: ClassVar[str] = "What to train"

    objective: Annotated[list[str | Code], BeforeValidator(split)] = flag(
        list(OBJECTIVE_NAMES[:3]),
        "O[,O]",
        f"{', '.join(OBJECTIVE_NAMES)}, or your own as FILE.py:Name. Default: the first three.",
        common=True,
    )
    model: Names = flag(
        [],
        "M[,M]",
        "A text encoder's name or folder. The preset practical chooses among several.",
        common=True,
    )
    time_limit: Duration | None = flag(
        None, "TIME", f"{_TIME_LIMIT_HELP} Default under practical: 15m a task.", common=True
    )
    out: Path | None = flag(
        None, "DIR", "A new folder for the study. Default: one in runs/.", common=True
    )
    dry_run: bool = flag(False, "", _DRY_RUN_HELP, common=True)
    gpu: Annotated[str, AfterValidator(_known_cards)] | None = flag(
        None, "[Nx]CARD", f"With --dry-run, plan for such GPUs: {', '.join(CARDS)}."
    )
    download: bool = flag(
        False, "", "With --dry-run, fetch every backbone that the study may try, for use offline."
    )
    resume: bool = flag(False, "", "If the study of --out exists and has these flags, resume it.")
    preset: Literal["auto", "practical", "paper", "cpu", "smoke"] = flag(
        "auto",
        "NAME",
        "practical, paper, cpu or smoke. Default: paper for a benchmark on a GPU, else practical.",
    )
    settings: Assignments = flag(
        {},
        "NAME=V[,V]",
        "Fix a setting, such as beta or epochs. In a search, several values replace its grid.",
        name="set",
    )
    previous: Path | None = flag(
        None,
        "STUDY",
        "Retrain from its best, and compare. Rows keep their splits, except by --time.",
    )
    trust_code: bool = flag(False, "", "Let the model of --previous run a head that a user wrote.")
    published: bool = flag(False, "", "Start from the papers' best settings.", only="train")
    steps: Count | None = flag(
        None, "N", "Under practical, a run takes the epochs that make this many steps."
    )
    seeds: Repeats | None = flag(None, "N", "The runs for the report. Default: 5, or one a fold.")
    no_ensemble: bool = flag(False, "", "Make the model to use one seed, and not an ensemble.")
    keep: Literal["all", "best"] = flag(
        "all", "WHICH", "Keep the weights of all seeds (default), or of the best: those in a model."
    )
    baselines: Annotated[list[BaselineName], BeforeValidator(split)] | None = flag(
        None,
        "NAME[,NAME]",
        "ce, tfidf, frozen, fasttext, bilstm, llm, or none. "
        "Default: tfidf, and under practical also ce and frozen.",
    )
    against: str | None = flag(None, "O", AGAINST_HELP)
    llm_url: Url | None = flag(
        None,
        "URL",
        "The OpenAI-compatible server to which the baseline llm sends the test texts. "
        "Any key goes in INFOTUNE_LLM_KEY.",
    )
    llm_model: str | None = flag(None, "NAME", "The model to ask there.")


class Searching(Flags):
    heading: ClassVar[str] = "The search"

    trials: Count | None = flag(
        None,
        "N",
        "For each task and objective. Default: 16, or more on a large cluster.",
        only="search",
    )
    space: str = flag(
        "paper", "SPACE", "paper (default), wide, or a YAML file of grids.", only="search"
    )
    sampler: Literal["tpe", "gp", "random", "grid"] = flag(
        "tpe", "NAME", "tpe (default), gp, random, or grid for every point.", only="search"
    )
    pruner: Literal["asha", "none"] = flag(
        "asha", "NAME", "asha (default) stops weak trials early; none does not.", only="search"
    )
    searches: Repeats = flag(
        1, "N", "Independent searches, whose winners run on one seed each.", only="search"
    )
    search_seed: Seed = flag(0, "N", "Seeds the sampler and the trials. Default: 0.", only="search")


class StudyRequest(Request, Tracking, Placement, Searching, Training, TaskFlags):
    """Search for the best settings, train them on five seeds, and write the report."""

    name: ClassVar[str] = "search"

    search: bool = True  # or else it is `infotune train`, which runs only the seeds

    @property
    def subcommand(self) -> str:
        return self.name if self.search else "train"

    def check_together(self, spell: Callable[[str], str]) -> None:
        super().check_together(spell)
        seeds_for(self.searches, self.seeds)
        if "patience" in self.settings and ((self.folds or 1) > 1 or self.test_size == 0):
            raise UsageError("with folds, a run keeps its last epoch. Leave out patience.")
        for name in self.objective:
            if isinstance(name, str) and ".py" not in name:
                resolve_objective(name)
        for name, how in self.flags().items():
            if name in self.model_fields_set and how.only not in ("", self.subcommand):
                other = f"search={not self.search}"
                raise UsageError(f"{spell(name)} needs {other}, as in `infotune {how.only}`.")
        needs = {"gpu": "dry_run", "download": "dry_run", "resume": "out", "trust_code": "previous"}
        for name, needed in needs.items():
            if getattr(self, name) and not getattr(self, needed):
                raise UsageError(f"{spell(name)} needs {spell(needed)}.")
        if self.gpu and self.gpus_per_trial == 0:
            raise UsageError(f"{spell('gpu')} needs {spell('gpus_per_trial')} above 0.")
        baselines = self.baselines or []
        if "none" in baselines and len(baselines) > 1:
            raise UsageError(f"{spell('baselines')} takes none only by itself.")
        url, model = spell("llm_url"), spell("llm_model")
        if "llm" not in baselines and (self.llm_url or self.llm_model):
            raise UsageError(f"{url} and {model} are for a baseline. Add {spell('baselines')} llm.")
        if "llm" in baselines and not (self.llm_url and self.llm_model):
            raise UsageError(
                f"the baseline llm needs {url}, the server to which it sends the test texts, "
                f"and {model}."
            )


class Reopening(Request, Tracking, Placement):
    study: str = flag(..., "STUDY", _STUDY_HELP, positional=True)
    out: Path | None = flag(None, "DIR", "Where to fetch it from a storage to. Default: runs/.")


class ResumeRequest(Reopening):
    """Finish an interrupted study, or extend or repair a finished one."""

    name: ClassVar[str] = "resume"

    trials: Count | None = flag(None, "N", "The new total for each objective.", common=True)
    seeds: Repeats | None = flag(None, "N", "The new total.", common=True)
    searches: Repeats | None = flag(None, "N", "The new total, each for a seed.", common=True)
    time_limit: Duration | None = flag(None, "TIME", _TIME_LIMIT_HELP, common=True)


class Analysis(Flags):
    heading: ClassVar[str] = "The analysis"

    analysis: AnalysisName = flag(
        ...,
        "NAME",
        "ood, low-data, label-noise, robustness, transfer, representation or sensitivity.",
        positional=True,
    )
    task: Names = flag([], "T[,T]", "Only these of its tasks.", common=True)
    objective: Names = flag([], "O[,O]", "Only these of its objectives.", common=True)
    seeds: Count | None = flag(None, "N", "Only the first N seeds.", common=True)
    dry_run: bool = flag(False, "", _DRY_RUN_HELP, common=True)
    levels: Annotated[list[Annotated[float, Field(ge=0, le=1e6)]], BeforeValidator(split)] = flag(
        [],
        "X[,X]",
        "Percent of the rows for low-data, or of the labels for label-noise. "
        "L2 norms for robustness.",
    )
    vary: Annotated[dict[str, list[Value]], BeforeValidator(by_name)] = flag(
        {}, "NAME[=V,V]", "For sensitivity: only these settings, over their grids or these values."
    )
    target: Names = flag(
        [],
        "T[,T]",
        "For ood and transfer: a benchmark, all, a task's YAML file, or your own file, folder or "
        "hf:NAME. Default for ood: goemotions.",
    )
    metric: Names = flag([], "M[,M]", METRICS_HELP)


class AnalysisRequest(Reopening, Columns, Analysis):
    """Add one of the papers' analyses to a study's report."""

    name: ClassVar[str] = "analyze"


def seeds_for(searches: int, asked: int | None, folds: int | None = None) -> int:
    """Return the number of seeds, which several searches fix."""
    if searches == 1:
        return asked or max(USUAL_SEEDS, folds or 1)
    if asked not in (None, searches):
        raise UsageError(
            f"each of the {searches} searches gives one seed, so there cannot be {asked}. "
            "Leave out --seeds, and set their number with --searches."
        )
    return searches
