"""What `infotune.json` says of a model: its inputs, its members and how they are joined."""

from typing import Literal, Self

from infotune.config import Code, Frozen, Joining, Point, Settings, Target
from infotune.data.spec import column_readings
from infotune.errors import UsageError
from infotune.scoring.decision import STORED, DecisionRule
from infotune.study.migrate import MODEL_FORMAT

DISTANCE = "distance."  # begins the names of its tensors in head.safetensors
_UNFAMILIAR_SHARE = 0.05  # of the held-out rows


class Familiarity(Frozen):
    """A row is unfamiliar if its distance from the training rows is above the `threshold`."""

    layers: int  # of the backbone, after which the mean state gives the distance
    member: str  # or else the network whose `z` does
    threshold: float
    held_rows: int  # that have set the threshold


def marked_of(held_rows: int) -> int:
    """Say which of so many held-out distances, from the largest, is the threshold."""
    return max(1, int(_UNFAMILIAR_SHARE * (held_rows + 1)))


class Member(Frozen):
    kind: Literal["network", "frozen", "tfidf"]
    settings: Point  # a network's; the `layers` that `frozen` reads; or TF-IDF's `units`
    head: str = ""  # the built-in objective whose kind of head a network has
    prefix: str = ""  # of its tensors' names in head.safetensors


class Blend(Frozen):
    """Outputs are the sum of each member's outputs times its coefficient."""

    coefficients: dict[str, float]
    # The decision rule and the calibration.
    offsets: tuple[float, ...] = ()
    temperature: float | None = None
    biases: tuple[float, ...] = ()
    coverage: tuple[tuple[float, int, int], ...] = ()
    predicted: tuple[int, ...] = ()
    test_score: float | None = None

    @property
    def rule(self) -> DecisionRule:
        return DecisionRule(**self.model_dump(include=STORED))


class Description(Blend):
    format: int = MODEL_FORMAT
    backbone: str
    target: Target
    task: str
    objective: str
    seed: int | None  # None for an ensemble
    settings: Point  # of an ensemble, those of the study's best network
    members: dict[str, Member]
    for_exports: dict[str, Blend] = {}  # by format, where that cannot hold every member
    familiarity: Familiarity | None = None
    columns: tuple[str, ...] = ()  # of the text and any second text, if known
    joining: Joining | None = None  # if those are built from other columns
    markers: tuple[str, ...] = ()  # that enclose the words which each row's label is about
    id_column: str | None = None
    label_columns: tuple[str, ...] = ()  # of the user's data, if known
    revision: str | None = None  # the backbone's commit on the Hub
    head_code: Code | None = None  # only if a user's objective has a head of its own
    sha256: dict[str, str] = {}  # of the weights' files

    @property
    def used_members(self) -> dict[str, Member]:
        return {name: self.members[name] for name in self.coefficients}

    @property
    def reads_backbone(self) -> bool:
        return bool(self.familiarity) or any(e.kind != "tfidf" for e in self.used_members.values())

    @property
    def shared_settings(self) -> Settings:
        return known_settings(Settings, self.settings)

    @property
    def kept_of_a_text(self) -> str:
        """Say which part of a long text the backbone reads."""
        if self.markers:
            return "the words around the marked ones"
        return "the start" + " and the end" * self.shared_settings.keep_tail

    def marked(self, words: str) -> str:
        return f" {words} ".join(self.markers) or words

    def for_export(self, format: str) -> Self:
        about = self.model_copy(update=dict(self.for_exports.get(format, {})))
        reads = self.familiarity and self.familiarity.member
        if format == "transformers" or (reads and reads not in about.coefficients):
            return about.model_copy(update={"familiarity": None})
        return about

    def check_trusted(self, trust_code: bool) -> None:
        if self.head_code and not trust_code:
            raise UsageError(
                f"this model's head is made by {self.head_code.file}, whose code it carries in "
                "infotune.json. If you trust it, pass --trust-code (trust_code=True in Python)."
            )

    def joinings(self, text: list[str] | None = None, pair: str | None = None) -> list[Joining]:
        """List the columns to look for in a table: those that were trained on, then the usual."""
        if self.joining:
            if (text and self.joining.text not in map(tuple, column_readings(text))) or pair:
                names = ", ".join(self.joining.columns)
                raise UsageError(f"this model reads the columns {names}. Give the table those.")
            return [self.joining]
        paired, usual = bool(pair) or len(self.columns) == 2, ("text", "text_pair")
        self.check_inputs(paired)
        if text and text[1:]:
            raise UsageError("this model was trained on one column of texts. Give --text one.")
        return [
            Joining(text=tuple(text or [first]), pair=pair or second if paired else None)
            for first, second in dict.fromkeys([self.columns + usual[len(self.columns) :], usual])
        ]

    def check_inputs(self, paired: bool) -> None:
        if self.columns and paired != (len(self.columns) == 2):
            if paired:
                raise UsageError("this model was trained on single texts. Give no second text.")
            raise UsageError("this model was trained on pairs. Give each text a second one.")


def known_settings(kind: type[Settings], values: Point) -> Settings:
    """Read those of the values that this kind of settings has."""
    return kind.model_validate({n: value for n, value in values.items() if n in kind.model_fields})
