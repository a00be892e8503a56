"""What a search algorithm asks for after each epoch of a run."""

from enum import Enum, auto


class Decision(Enum):
    CONTINUE = auto()
    COMPLETE = auto()  # it has used its epochs or its patience
    PRUNE = auto()  # it is too far behind the other trials
