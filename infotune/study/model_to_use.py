"""The record of what a study ships for a task. It is written with the model's files."""

from infotune.config import Frozen

ENSEMBLE = "ensemble"  # its name among the objectives


class MemberWeight(Frozen):
    name: str  # such as ce/seed-0, frozen or tfidf
    weight: float  # its share of the ensemble


class Contribution(Frozen):
    """What one objective's seeds, or a baseline, gave the ensemble. Test scores choose nothing."""

    name: str
    weight: float  # 0 if it was left out
    validation_score: float  # by itself, as is the next
    test_score: float
    joined_score: float | None = None  # on test, together with the members before it


class ModelToUse(Frozen):
    task: str
    objective: str
    seed: int | None  # None for an ensemble
    key: str  # under which its test predictions are stored
    members: list[MemberWeight]
    contributions: list[Contribution] = []
    validation_score: float
    test_score: float
    # Without a test split: the rows that were scored, and by how much their plain score was
    # corrected to give `test_score`.
    scored_rows: int | None = None
    optimism: float = 0
    temperature: float | None
    calibration_error: float | None
    exported: dict[str, int]  # the seed in each objective's own folder
    is_provisional: bool = False  # the best so far, of a study that had runs left
    has_suspects: bool = False  # a list of suspect labels was written with it
    row_seconds: float | None = None  # to predict one row on one core of the driver

    @property
    def folder(self) -> str:
        return f"models/{self.task}/{self.objective}"

    @property
    def objectives(self) -> list[str]:
        """The names of all the task's model folders."""
        return [*dict.fromkeys([self.objective, *self.exported])]

    @property
    def seed_keys(self) -> set[str]:
        """The keys of the seeds that these folders are made from, among other members' names."""
        exported = (f"{objective}/seed-{seed}" for objective, seed in self.exported.items())
        return {f"{self.task}/{n}" for n in (*exported, *(each.name for each in self.members))}
