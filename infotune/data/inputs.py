"""Build a row's input from several columns, and from the rows before it."""

import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from infotune.config import Joining

_SHORT = 100  # characters
_WHOLE = re.compile(r"^(-?\d+)\.0$")

Inputs = tuple[list[str], list[str] | None]  # the texts, and any second texts


class InputBuilder:
    """Takes a table's rows in their order, in one part or in several."""

    def __init__(self, joining: Joining) -> None:
        self._joining = joining
        self._latest = defaultdict[str, deque[str]](lambda: deque(maxlen=joining.context))

    def __call__(self, table: Mapping[str, Sequence[str]]) -> Inputs:
        joining, names = self._joining, self._joining.text
        texts = list(table[names[0]])
        if names[1:]:
            columns = [table[name] for name in names]
            if joining.whole_numbers:
                columns = [[*map(_whole, column)] for column in columns]
            texts = [_joined(names, row) for row in zip(*columns, strict=True)]
        if not (joining.context and joining.group):
            return texts, list(table[joining.pair]) if joining.pair else None
        contexts = []
        for text, group in zip(texts, table[joining.group], strict=True):
            # The latest first, so that it is the last to be cut.
            contexts.append("\n".join(["before:", *self._latest[group]]).strip())
            if group:  # rows without one have nothing to do with each other
                self._latest[group].appendleft(text)
        return texts, contexts


def _joined(names: Sequence[str], values: Sequence[str]) -> str:
    """Put long values last, so that a cut never takes a short one."""
    pairs = sorted(zip(names, values, strict=True), key=lambda pair: max(len(pair[1]), _SHORT))
    return "\n".join(f"{name}: {value}" for name, value in pairs if value)


def _whole(value: str) -> str:
    return _WHOLE.sub(r"\1", value) if value.endswith(".0") else value


def first_unmarked(
    markers: Sequence[str], texts: Sequence[str], pairs: Sequence[str] | None
) -> int | None:
    """Find the first row that does not have exactly one span between the two markers."""
    # The longer goes first, as in a tokenizer, since one may begin with the other.
    either = re.compile(f"({'|'.join(map(re.escape, sorted(markers, key=len, reverse=True)))})")
    for place, row in enumerate(zip(texts, *filter(None, [pairs]), strict=True)):
        marked = [parts for parts in map(either.split, row) if parts[1:]]
        if len(marked) != 1 or marked[0][1::2] != [*markers] or not marked[0][2].strip():
            return place
    return None


def values_in(texts: Sequence[str], name: str, names: Sequence[str]) -> list[str]:
    """Take one column's value out of each joined text. It is empty where a text has none."""
    label, others = f"\n{name}: ", tuple(f"{each}: " for each in names)

    def value_in(text: str) -> str:
        lines = f"\n{text}".partition(label)[2].split("\n")
        while lines[1:] and lines[-1].startswith(others):
            lines.pop()
        return "\n".join(lines)

    return [*map(value_in, texts)]


def joining_code(joining: Joining) -> str:
    """Write Python that does the same for one row, for a model's card."""
    lines = [f"text = row[{joining.text[0]!r}].strip()"]
    if joining.text[1:]:
        value = "row[name].strip()"
        if joining.whole_numbers:
            value = rf"re.sub(r'{_WHOLE.pattern}', r'\1', {value})"
        lines = [
            *["import re"] * joining.whole_numbers,
            f"pairs = [(name, {value}) for name in {list(joining.text)!r}]",
            f"pairs.sort(key=lambda pair: max(len(pair[1]), {_SHORT}))",
            r"""text = "\n".join(f"{name}: {value}" for name, value in pairs if value)""",
        ]
    if joining.context:
        lines += [
            f"# `earlier` has the `text` of each row before this one in its {joining.group!r}.",
            rf"""text_pair = "\n".join(["before:", *earlier[::-1][:{joining.context}]]).strip()""",
        ]
    return "\n".join(lines)
