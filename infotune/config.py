"""Configuration that every layer shares: a task's target, a run's settings, and YAML files."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from infotune.errors import UsageError, first_line, unknown

Kind = Literal["classification", "regression", "multilabel"]
Value = bool | int | float | str
Point = dict[str, Value]
LayerCount = Annotated[int, Field(ge=1)] | Literal["all"]
ERROR_METRICS = ("rmse", "mae")
STRONGEST_DECAY = 0.01  # that the papers add to the gradient
_MOST_YAML_VALUES = 100_000


class Frozen(BaseModel):
    """An immutable model that refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Range(Frozen):
    """Any number from `low` to `high`; any whole number, if both ends are `int`."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a log scale must start above 0")
        return self

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def __contains__(self, value: Value) -> bool:
        return self.low <= float(value) <= self.high


Grid = dict[str, list[Value] | Range]


class Code(Frozen):
    """A class in a file of the user's."""

    file: str  # its name alone
    name: str
    source: str


class Target(Frozen):
    """What a model predicts, and how that is scored."""

    kind: Kind
    names: tuple[str, ...]  # of the classes, or of the numeric targets
    metrics: tuple[str, ...]  # the task's score is their mean
    values: tuple[Value, ...] = ()  # the classes as the data has them, unless that is as text
    # If given, the head learns (target - center) / spread.
    center: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()

    @property
    def labels(self) -> tuple[Value, ...]:
        return self.values or self.names

    @property
    def lower_is_better(self) -> bool:
        """Whether the score is an error, in the labels' own units."""
        return any(metric in ERROR_METRICS for metric in self.metrics)

    def scaled_to(self, labels: Any) -> Self:
        """Take the centre and the spread from these numbers, (rows, targets)."""
        spreads = [float(each.std()) if each.max() > each.min() else 1.0 for each in labels.T]
        scaling = {"center": tuple(labels.mean(axis=0).tolist()), "spread": tuple(spreads)}
        return self.model_copy(update=scaling)

    def merit(self, score: float) -> float:
        """Put a score on a scale of percent on which higher is better, for choosing by it."""
        if not self.lower_is_better:
            return score
        scale = sum(self.spread) / len(self.spread) if self.spread else 1.0
        return 100 * scale / (scale + score)


class Joining(Frozen):
    """The columns of a table that make a model's input."""

    text: tuple[str, ...]
    pair: str | None = None
    context: int = 0  # so many rows before it in its group are a row's second text
    group: str | None = None
    whole_numbers: bool = False  # a joined 3.0 is 3, as one empty cell turns 3 into 3.0 in pandas

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys([*self.text, *filter(None, [self.pair, self.group])])]

    @property
    def is_plain(self) -> bool:
        """Whether the model reads the columns as they are."""
        return len(self.text) == 1 and not self.context

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the text and of any second text."""
        second = "text_pair" if self.context else self.pair
        return ("text" if self.text[1:] else self.text[0], *filter(None, [second]))


class Reading(NamedTuple):
    """The settings that decide which of a row's tokens are read, and how."""

    max_tokens: int
    keep_tail: bool = False
    windows: int = 1

    def __str__(self) -> str:
        return f"{self.windows} windows of " * (self.windows > 1) + f"{self.max_tokens:,} tokens"


class Settings(Frozen):
    """How one model is trained. The defaults are the papers' protocol.

    An objective with settings of its own subclasses this, with a default for each.

    Attributes:
        learning_rate: The rate at the end of warm-up.
        weight_decay: Adamax and Adam add this share of each weight to its gradient. AdamW shrinks
            each weight by this times the learning rate, which is far weaker.
        dropout: The dropout rate in the head.
        batch_size: The rows in each step.
        epochs: The most epochs that a run may take.
        patience: A run stops after this many epochs without a new best.
        warmup: The share of the planned steps during which the rate rises.
        max_tokens: The tokens that the backbone reads at once.
        windows: A longer row is read in up to this many windows, and `z` is the mean of theirs.
            What does not fit in them is cut.
        keep_tail: Whether a long text loses its middle, and not its end. A quarter of the tokens
            then come from its start.
        recipe: `"paper"` follows the papers' equations, and `"released"` their authors' code.
        optimizer: `"adamax"`, `"adam"` or `"adamw"`.
        schedule: After warm-up the rate stays `"constant"`, or falls to 0 by a `"linear"` or
            `"cosine"` curve.
        pooling: `z` is the last hidden state of the `"first"` token, or the `"mean"` of all.
        layers: How many of the backbone's layers are kept, from the bottom, or `"all"`.
        trained_layers: How many of those are trained, from the top. With `"all"`, or as many as
            are kept, the embeddings are trained too.
        native_head: Whether `z` passes through the dense layer and the activation with which the
            backbone's family begins its own classification head.
        head_start: The head starts at `"random"`, at random but with the labels' `"prior"` as its
            bias, or from a `"linear"` model on the frozen encoder.
        head_rate: The head's learning rate, as a multiple of `learning_rate`.
        class_weight: `"balanced"` gives each class the same weight in the task loss.
        prior_correction: Whether to favour rare classes as far as that helps on validation.
        tuned_threshold: With two classes, whether validation chooses the threshold between them.
            It then takes the place of the prior correction.
        backbone_dropout: The encoder's dropout rate, or `"pretrained"` to keep its own.
        precision: The encoder trains in `"float32"` or `"bfloat16"`. `"auto"` goes by the device.

    Example:
        >>> class FocalSettings(infotune.Settings):
        ...     focus: float = 2.0
    """

    learning_rate: float = Field(default=5e-5, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    batch_size: int = Field(default=128, ge=1)
    epochs: int = Field(default=20, ge=1)
    patience: int = Field(default=5, ge=1)
    warmup: float = Field(default=0.1, ge=0, le=1)
    max_tokens: int = Field(default=128, ge=8)
    windows: int = Field(default=1, ge=1)
    keep_tail: bool = False
    recipe: Literal["paper", "released"] = "paper"
    optimizer: Literal["adamax", "adam", "adamw"] = "adamax"
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    pooling: Literal["first", "mean"] = "first"
    layers: LayerCount = "all"
    trained_layers: LayerCount = "all"
    native_head: bool = False
    head_start: Literal["random", "prior", "linear"] = "random"
    head_rate: float = Field(default=1.0, gt=0)
    class_weight: Literal["none", "balanced"] = "none"
    prior_correction: bool = False
    tuned_threshold: bool = False
    backbone_dropout: Annotated[float, Field(ge=0, lt=1)] | Literal["pretrained"] = "pretrained"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    @property
    def reading(self) -> Reading:
        return Reading(self.max_tokens, self.keep_tail, self.windows)

    def kept_layers(self, depth: int) -> int:
        """Count the layers that a run keeps of a backbone that has `depth` of them."""
        return depth if self.layers == "all" else self.layers

    def frozen_layers(self, depth: int) -> int:
        """Count the lowest of those, which it does not train."""
        trained = self.trained_layers
        return 0 if trained == "all" else max(0, self.kept_layers(depth) - trained)

    @classmethod
    def parse(cls, values: Mapping[str, Any], objective: str) -> Self:
        """Check a user's values, which may be strings, and make settings of them."""
        for name, value in values.items():
            if name not in cls.model_fields:
                raise unknown("setting", name, cls.model_fields, owner=objective)
            # pydantic would read `true` as the number 1.
            if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
                raise UsageError(f"{name}={value} is not allowed: it is not a true/false setting.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            rule = fault["msg"].replace("Input", "it", 1)
            if not fault["loc"]:  # a rule on several settings, in a user's objective
                raise UsageError(f"the settings of {objective} are not allowed: {rule}.") from None
            raise UsageError(
                f"{fault['loc'][0]}={fault['input']} is not allowed: {rule}."
            ) from None


def describe(point: Mapping[str, Value]) -> str:
    """Format settings as `--set` takes them, such as `beta=0.1 normalize=true`."""
    return " ".join(f"{name}={show(value)}" for name, value in point.items())


def show(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def decimals_for(score: float) -> int:
    """Choose a score's decimals: two, or for a small error enough for three digits."""
    return min(10, max(2, 2 - math.floor(math.log10(abs(score))))) if score else 2


def show_score(score: float | None) -> str:
    return "" if score is None else f"{score:.{decimals_for(score)}f}"


def in_order(values: Iterable[Value]) -> list[Value]:
    """Sort a setting's values, with numbers before words."""
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def show_choices(values: list[Value] | Range) -> str:
    if isinstance(values, Range):
        return f"{show(values.low)}..{show(values.high)}{'(log)' if values.log else ''}"
    return ",".join(map(show, values))


def read_yaml(file: Path) -> Any:
    """Read a YAML file of the user's, and name the line of any mistake."""
    try:
        return yaml.load(file.read_bytes(), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{file}, line {line}: {error.problem}. Fix the YAML.") from error
    except yaml.YAMLError as error:
        raise UsageError(f"cannot read {file}: {first_line(error)}. Save it as UTF-8.") from error
    except RecursionError:
        raise UsageError(f"{file} is nested too deeply. Flatten it.") from None
    except OSError as error:
        raise UsageError(f"cannot read {file} ({error.strerror}). Check the path.") from error


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep only the last."""

    def construct_document(self, node: yaml.Node) -> Any:
        waiting = [node]  # an alias counts each time, since a few can stand for billions of values
        for _ in range(_MOST_YAML_VALUES):
            if not waiting:
                return super().construct_document(node)
            if isinstance(each := waiting.pop(), yaml.MappingNode):
                waiting += [value for _, value in each.value]
            elif isinstance(each, yaml.SequenceNode) and len(waiting) < _MOST_YAML_VALUES:
                waiting += each.value
        raise yaml.MarkedYAMLError(problem=f"it holds over {_MOST_YAML_VALUES:,} values")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                problem = f"'{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)
