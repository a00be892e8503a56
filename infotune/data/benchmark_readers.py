"""How each publisher's files become rows. Nothing is unescaped, lower-cased or deduplicated."""

import csv
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

Locate = Callable[[str], Path]

_ISEAR_SPLITS = {"train": slice(3066), "validation": slice(3066, 3833), "test": slice(3833, None)}


class Row(NamedTuple):
    text: str
    label: int | list[float] | list[bool]
    pair: str | None = None
    dialogue: str | None = None
    speaker: str = ""


class Part(NamedTuple):
    """One file of one split."""

    locate: Locate
    path: str
    split: str
    names: tuple[str, ...]

    def lines(self, path: str | None = None) -> list[str]:
        """Split at line feeds only: tweets hold other characters that Python takes for breaks."""
        content = self.locate(path or self.path).read_bytes().decode("utf-8")
        return content.removesuffix("\n").split("\n")

    def fields(self, delimiter: str = ",") -> list[list[str]]:
        with self.locate(self.path).open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file, delimiter=delimiter, strict=True))

    def records(self) -> list[dict[str, str]]:
        header, *rows = self.fields()
        return [dict(zip(header, row, strict=True)) for row in rows]


def demo(part: Part) -> Iterator[Row]:
    return (Row(row["text"], part.names.index(row["topic"])) for row in part.records())


def meld(part: Part) -> Iterator[Row]:
    for row in part.records():
        label = part.names.index(row["Emotion"])
        yield Row(row["Utterance"], label, dialogue=row["Dialogue_ID"], speaker=row["Speaker"])


def tweeteval(part: Part) -> Iterator[Row]:
    labels = part.lines(part.path.replace("_text.", "_labels."))
    return (Row(text, int(label)) for text, label in zip(part.lines(), labels, strict=True))


def goemotions(part: Part) -> Iterator[Row]:
    """The comments that have exactly one label."""
    return (Row(text, int(ids)) for text, ids, _ in part.fields("\t") if "," not in ids)


def goemotions_multi(part: Part) -> Iterator[Row]:
    for text, ids, _ in part.fields("\t"):
        chosen = set(map(int, ids.split(",")))
        yield Row(text, [index in chosen for index in range(len(part.names))])


def stsb(part: Part) -> Iterator[Row]:
    return (Row(first, [float(score)], second) for first, second, score in part.fields())


def emobank(part: Part) -> Iterator[Row]:
    for row in part.records():
        if row["split"].replace("dev", "validation") == part.split:
            yield Row(row["text"], [float(row[name]) for name in part.names])


def claire(part: Part) -> Iterator[Row]:
    """Each sentence five times, its gap filled by a marked candidate."""
    scores = dict(line.split("\t") for line in part.lines(part.path.replace("_data.", "_scores.")))
    header, *rows = (line.split("\t") for line in part.lines())
    for row in (dict(zip(header, fields, strict=True)) for fields in rows):
        for k in range(1, 6):
            text = row["Sentence"].replace("______", f"<e> {row[f'Filler{k}']} </e>")
            yield Row(text, [float(scores[f"{row['Id']}_{k}"])])


def isear(part: Part) -> Iterator[Row]:
    return iter(isear_by_key(part).values())


def isear_by_key(part: Part) -> dict[str, Row]:
    """ISEAR has no official split. Ours deals each class out evenly, in the order of a hash."""
    classes = defaultdict(list)
    for line in part.lines()[1:]:
        fields = line.split("|")
        text = " ".join(fields[40:-2])  # a text may itself hold the separator
        if "\\" in text and fields[-2] == "1":
            text = text.removesuffix('"')
        # A backslash stands for a quote, and á marks where the original wrapped a line.
        text = text.replace('\\"', '"').replace("\\", '"').replace("á", " ")
        row = Row(" ".join(text.split()), part.names.index(fields[36]))
        classes[row.label].append((fields[39], row))
    ranked = []
    for label, members in classes.items():
        members.sort(key=lambda member: hashlib.sha256(f"0:{member[0]}".encode()).hexdigest())
        ranked += [((i + 0.5) / len(members), label, member) for i, member in enumerate(members)]
    return dict(member for *_, member in sorted(ranked)[_ISEAR_SPLITS[part.split]])


READERS: dict[str, Callable[[Part], Iterator[Row]]] = {
    reader.__name__: reader
    for reader in (
        demo,
        meld,
        tweeteval,
        goemotions,
        goemotions_multi,
        stsb,
        emobank,
        claire,
        isear,
    )
}
