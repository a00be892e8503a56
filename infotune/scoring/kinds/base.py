"""What a kind of task decides: its loss, decoding, metrics, columns and baseline."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, roc_auc_score

from infotune.config import Point, Target
from infotune.errors import UsageError
from infotune.scoring.resampling import Statistic

if TYPE_CHECKING:
    from torch import Tensor

RANKINGS = {"roc_auc": roc_auc_score, "average_precision": average_precision_score}
Columns = dict[str, list[Any]]


class TaskKind(ABC):
    """`outputs` are a head's, (rows, classes or targets). Predictions have the labels' form."""

    title: ClassVar[str]
    loss_title: ClassVar[str]
    problem_type: ClassVar[str]  # as transformers calls it
    tfidf_method: ClassVar[str]
    default_metrics: ClassVar[tuple[str, ...]]
    usual_metrics: ClassVar[tuple[str, ...]]  # which a report gives too
    metrics: ClassVar[tuple[str, ...]]
    class_metrics: ClassVar[tuple[str, ...]] = ()  # followed by a colon and a class's name

    def __init__(self, target: Target) -> None:
        self.target, self.names = target, target.names

    @property
    def needs_probabilities(self) -> bool:
        """Whether a metric ranks the rows, so that their predictions are not enough."""
        return any(metric.partition(":")[0] in RANKINGS for metric in self.target.metrics)

    @staticmethod
    @abstractmethod
    def loss(outputs: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        """Compute the task loss. `weights` come from `balancing_weights`."""

    @abstractmethod
    def row_losses(self, outputs: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
        """Compute that loss for each row, summed over its outputs, and its gradient."""

    def balancing_weights(self, labels: NDArray) -> NDArray | None:
        """Compute the weights that make rare classes count as much as common ones."""
        return None

    @abstractmethod
    def prior_outputs(self, labels: NDArray) -> NDArray:
        """Compute the outputs that fit these labels best without a look at the texts."""

    @abstractmethod
    def predictions(self, outputs: NDArray) -> NDArray: ...

    def scorable(self, outputs: NDArray, logits: NDArray | None = None) -> NDArray:
        """Reduce outputs to what the metrics need: predictions, or a score for each class.

        If the outputs hold a decision rule, `logits` are the calibrated ones, which rank the rows.
        """
        return self.predictions(outputs)

    @abstractmethod
    def constant_answers(self, labels: NDArray) -> Iterator[NDArray]:
        """Yield the answers that may score best if every row gets the same, as `scorable` would."""

    @abstractmethod
    def measure(self, labels: NDArray, given: NDArray) -> dict[str, float]:
        """Compute each of the task's metrics from what `scorable` gives."""

    @abstractmethod
    def statistic(self, labels: NDArray, given: NDArray) -> Statistic:
        """Make the function that gives the mean of `measure` on resamples of the rows."""

    @abstractmethod
    def values(self, labels: NDArray) -> list[Any]:
        """Give each row's label as JSON holds it."""

    @abstractmethod
    def from_values(self, values: Sequence[Any]) -> NDArray: ...

    @abstractmethod
    def columns(self, name: str, labels: NDArray) -> Columns:
        """Give labels or predictions as the columns of a table."""

    @abstractmethod
    def from_cells(self, cells: Sequence[Sequence[str]]) -> NDArray:
        """Read `columns` back from the rows of a CSV file."""

    def probabilities(self, outputs: NDArray) -> NDArray:
        raise UsageError("this model predicts numbers, which have no probabilities.")

    def counts(self, labels: NDArray) -> NDArray | None:
        """Count the rows of each class."""
        return None

    @abstractmethod
    def strata(self, labels: NDArray) -> NDArray:
        """Give each row a whole number, whose values a cut spreads evenly over the splits."""

    @abstractmethod
    def linear_models(self) -> Iterator[tuple[Point, Any]]:
        """Yield the TF-IDF baseline's unfitted candidates."""

    @abstractmethod
    def linear_weights(self, model: Any, features: Any, labels: NDArray) -> tuple[NDArray, NDArray]:
        """Fit a candidate, and give its weights, (features, outputs), and its biases."""
