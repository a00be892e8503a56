"""What a search algorithm asks for after each epoch of a run."""

from enum import Enum, auto

from infotune.study.runs import Run


class Decision(Enum):
    CONTINUE = auto()
    COMPLETE = auto()  # it has used its epochs or its patience
    PRUNE = auto()  # it is too far behind the other trials


def carry_out(decision: Decision, run: Run) -> None:
    """Change the run's status. A dispatcher then releases the worker of a run that has ended."""
    if decision is Decision.COMPLETE:
        run.complete()
    elif decision is Decision.PRUNE:
        run.prune()
