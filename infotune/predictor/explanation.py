"""Find the words that did most for a prediction, by leaving words out. It suits any model."""

import re
import string
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from infotune.data.dataset import Split
from infotune.predictor.predictor import Predictor
from infotune.scoring.kinds import kind_of
from infotune.scoring.metrics import outputs_for

_MOST_WORDS = 3
_LEAST_SHARE = 0.2  # of the first word's effect, that a further one must have
MOST_TRIES = 32  # of a row in one round. More words than that are first left out in groups.
_CHARACTERS_AT_ONCE = 2**16
_UNSPACED = "\u3040-\u9fff"  # kana and Han, of which each character counts as a word
_LETTERS = (
    f"[^\\s{re.escape(string.punctuation)}“”‘’«»…¿¡\u3001\u3002\uff0c\uff01\uff1f{_UNSPACED}]+"
)
_WORD = f"[{_UNSPACED}]|{_LETTERS}(?:['’-]{_LETTERS})*"


class _Row:
    """A word goes wherever it occurs in the row, whatever its case. Markers stay."""

    def __init__(self, texts: Sequence[str], markers: Sequence[str]) -> None:
        either = "|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)"
        self._parts = [re.split(f"({either})", text) for text in texts]
        found = [w for parts in self._parts for part in parts[::2] for w in re.findall(_WORD, part)]
        self.spelling = {word.casefold(): word for word in reversed(found)}
        self.candidates = [*dict.fromkeys(word.casefold() for word in found)]

    def without(self, words: Collection[str]) -> list[str]:
        def kept(found: re.Match[str]) -> str:
            return "" if found[1].casefold() in words else found[0]

        return [
            "".join(
                part if is_marker % 2 else re.sub(f" ?({_WORD})", kept, part)
                for is_marker, part in enumerate(parts)
            ).strip()
            for parts in self._parts
        ]


def explain(model: Predictor, rows: Split, predictions: NDArray) -> list[list[str]]:
    """List for each row the words without which the loss of its prediction would rise most."""
    columns = [*filter(None, (rows.texts, rows.pairs))]
    sizes = np.sum([[*map(len, column)] for column in columns], axis=0) + 1 if rows else np.zeros(0)
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // _CHARACTERS_AT_ONCE)) + 1
    wanted, found = outputs_for(predictions, model.about.target), []
    for part in np.split(np.arange(len(rows)), starts):
        own = [_Row([column[n] for column in columns], model.about.markers) for n in part]
        found += _explained(model, own, wanted[part])
    return found


def _explained(model: Predictor, rows: Sequence[_Row], wanted: NDArray) -> list[list[str]]:
    open_rows = [place for place, row in enumerate(rows) if row.candidates]
    while open_rows:
        groups = {n: _in_groups(rows[n].candidates) for n in open_rows}
        tries = [(n, group) for n, own in groups.items() for group in ([], *own)]
        texts, *pairs = map(list, zip(*(rows[n].without(group) for n, group in tries), strict=True))
        places = np.array([n for n, _ in tries])
        outputs = model.scored(Split(texts, next(iter(pairs), None), places, places)).outputs
        losses = kind_of(model.about.target).row_losses(outputs.astype(float), wanted[places])[0]
        starts = np.flatnonzero(np.diff(places)) + 1
        for (n, own), (whole, *without) in zip(
            groups.items(), np.split(losses, starts), strict=True
        ):
            effects = np.array(without) - whole
            best = np.argsort(-effects, kind="stable")[:_MOST_WORDS]
            best = best[effects[best] > max(0, _LEAST_SHARE * effects.max())]
            rows[n].candidates = [word for place in best for word in own[place]]
        open_rows = [n for n, own in groups.items() if len(own[0]) > 1 and rows[n].candidates]
    return [[row.spelling[word] for word in row.candidates] for row in rows]


def _in_groups(words: list[str]) -> list[list[str]]:
    size = -(-len(words) // MOST_TRIES)
    return [words[start : start + size] for start in range(0, len(words), size)]
