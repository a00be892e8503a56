"""Build a row's input from several columns, and from the rows before it."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from infotune.config import Joining

_SHORT = 100  # characters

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
            texts = [
                _joined(names, row) for row in zip(*map(table.__getitem__, names), strict=True)
            ]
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


def joining_code(joining: Joining) -> str:
    """Write Python that does the same for one row, for a model's card."""
    lines = [f"text = row[{joining.text[0]!r}].strip()"]
    if joining.text[1:]:
        lines = [
            f"pairs = [(name, row[name].strip()) for name in {list(joining.text)!r}]",
            f"pairs.sort(key=lambda pair: max(len(pair[1]), {_SHORT}))",
            r"""text = "\n".join(f"{name}: {value}" for name, value in pairs if value)""",
        ]
    if joining.context:
        lines += [
            f"# `earlier` has the `text` of each row before this one in its {joining.group!r}.",
            rf"""text_pair = "\n".join(["before:", *earlier[::-1][:{joining.context}]]).strip()""",
        ]
    return "\n".join(lines)
