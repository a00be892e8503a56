"""The record of a task's suspect labels. It quotes their texts, and so stays in the study."""

from infotune.config import Frozen, Value


class Suspect(Frozen):
    id: str | None
    text: str
    text_pair: str | None
    label: Value
    suggested: Value
    confidence: float  # that the row has another class than its label


class SuspectLabels(Frozen):
    checked: int  # the rows that some model has held out
    noise: float  # the share of them whose label seems to be wrong, if that is clear
    rows: list[Suspect]  # the likeliest first
