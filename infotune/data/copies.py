"""Which rows have the same text. Splits, overlap, intervals and bounds all ask here."""

import hashlib
import re
import string
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from infotune.config import Joining, Target
from infotune.data.dataset import Split
from infotune.data.inputs import values_in

_FEWEST_TEXTS = 10  # beside one for each class, from which splits can be cut
_ROWS_TO_FIND_THE_COLUMN = 2000
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufe0f\ufeff]+")
_STRAIGHT = str.maketrans("‘’“”–—", "''\"\"--")
# None of these goes back over a word, so a text without spaces takes no longer than another.
_LINK = re.compile(r"(?:https?://|www\.)[!-~]+")
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]*+@[\w.-]+", re.ASCII)  # or a mention
_NUMBERED = re.compile(r"(?<![a-z_-])[a-z_-]*+\d[\da-z_-]*")  # such as 17, t0042 or inc-7f
_DIGIT = re.compile(r"\d")
_ASCII_MARKS = (string.punctuation + string.whitespace).encode()


def text_keys(splits: Sequence[Split], joining: Joining | None, target: Target) -> list[list[str]]:
    """Give the rows of each split a key, which is the same for copies of a text.

    Copies may differ in links, mentions, numbers, punctuation and short columns. But where that
    would leave only a few texts, those differences are all that there is to learn from.
    """
    column = _long_column(splits, joining)

    def keys_of(split: Split) -> list[str]:
        texts = split.texts
        if joining and column:
            values = values_in(texts, column, joining.text)
            texts = [value or text for value, text in zip(values, texts, strict=True)]
        keys = [*map(_wording, texts)]
        if split.pairs is not None:
            keys = [f"{a}\0{_wording(b)}" for a, b in zip(keys, split.pairs, strict=True)]
        return keys

    keys, classes = [*map(keys_of, splits)], len(target.names) * (target.kind == "classification")
    if len(set().union(*keys)) < classes + _FEWEST_TEXTS:
        return [*map(exact_keys, splits)]
    return keys


def without_markers(split: Split, markers: Sequence[str]) -> Split:
    for marker in sorted(markers, key=len, reverse=True):
        texts, pairs = (
            [t.replace(marker, "") for t in each or ()] for each in (split.texts, split.pairs)
        )
        split = replace(split, texts=texts, pairs=pairs or None)
    return split


def exact_keys(split: Split) -> list[str]:
    """Give each row's whole input, without its case, its spacing and its Unicode form."""
    columns = filter(None, (split.texts, split.pairs))
    return [_exact("\0".join(row)) for row in zip(*columns, strict=True)]


def hashed(keys: Iterable[str], seed: int) -> NDArray:
    """Give each key a number from 0 to 1, which depends on nothing else."""
    digests = b"".join(
        hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest() for key in keys
    )
    return np.frombuffer(digests, ">u8") / 2.0**64


def count_shared(rows: Split, others: Split, joining: Joining | None, target: Target) -> int:
    """Count the `rows` whose text is also among the `others`."""
    known, keys = text_keys([others, rows], joining, target)
    return sum(map(set(known).__contains__, keys))


def _long_column(splits: Sequence[Split], joining: Joining | None) -> str | None:
    if not (joining and joining.text[1:]):
        return None
    texts = [text for split in splits for text in _some(split.texts)]
    return longest_of({name: values_in(texts, name, joining.text) for name in joining.text})


def longest_of(columns: Mapping[str, Sequence[str]]) -> str:
    """Name the column with the most wording. A value counts once, and a long one for more."""

    def amount(name: str) -> int:
        return sum(len(words) ** 2 for words in set(map(_words, _some(columns[name]))))

    return max(columns, key=amount)


def _some(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: 1 + len(texts) // _ROWS_TO_FIND_THE_COLUMN]


def units_of(texts: NDArray, groups: NDArray | None) -> NDArray:
    """Number the rows that count as one piece of evidence: a group, or the copies of a text.

    A copy joins the group of the first, since joining whole groups could chain them all into one.
    """
    if groups is None:
        return texts
    _, first, places = np.unique(texts, return_index=True, return_inverse=True)
    return np.asarray(groups[first][places])


def _folded(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()


def _exact(text: str) -> str:
    if not (text := _folded(text)).isascii():
        text = _INVISIBLE.sub("", text.translate(_STRAIGHT))
    return "".join(text.split())


def without_links(text: str) -> str:
    """Also take out mentions and e-mail addresses."""
    text = _LINK.sub("", text) if "://" in text or "www." in text else text
    return _ADDRESS.sub("", text) if "@" in text else text


def _wording(text: str) -> str:
    """A text without words, such as a bare link, stays whole."""
    return _words(text) or _exact(text)


def _words(text: str) -> str:
    """Keep only a text's words and emoji."""
    words = without_links(_folded(text))
    words = _NUMBERED.sub("", words) if _DIGIT.search(words) else words
    words = words.encode().translate(None, _ASCII_MARKS).decode()
    return words if words.isascii() else _other_marks().sub("", words)


@cache
def _other_marks() -> re.Pattern[str]:
    """Match punctuation, spaces and invisible characters, but no vowel sign."""
    characters = map(chr, range(0x80, 0x10000))
    marks = (c for c in characters if (kind := unicodedata.category(c))[0] in "PZ" or kind == "Cf")
    return re.compile(f"[{''.join(marks)}\ufe0f]+")
