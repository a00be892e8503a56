"""Keep users' words as text in Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Sequence

# An underscore inside a word starts no emphasis.
_MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/(?=/)|(?<=www)\.")
_LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},  # after \\ or ?, these would be syntax
    "_": r"\textunderscore{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "↑": r"$^{\uparrow}$",
    "↓": r"$^{\downarrow}$",
    "ß": r"\ss{}",
}
_LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))


def markdown(text: str) -> str:
    return _MARKDOWN_MARKS.sub(r"\\\g<0>", " ".join(text.split()))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(markdown, line))} |" for line in lines)


def markdown_code(text: str) -> str:
    """An indented block, which nothing inside it can close."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def latex(text: str) -> str:
    """ASCII that pdflatex sets with no package. Other scripts become code points."""
    return "".join(map(_latex_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _latex_character(character: str) -> str:
    if character in _LATEX_SIGNS:
        return _LATEX_SIGNS[character]
    if character.isascii() and character.isprintable():
        return character
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(character):04X})"
