"""NVIDIA's common GPUs, by the figures on their data sheets."""

import re
from typing import NamedTuple


class Card(NamedTuple):
    name: str
    memory: float  # bytes
    flops: float  # a second, in dense products of 16-bit numbers
    bandwidth: float  # bytes a second


CARDS = {
    name: Card(name, gigabytes * 1e9, teraflops * 1e12, bandwidth * 1e9)
    for name, gigabytes, teraflops, bandwidth in [
        ("T4", 16, 65, 320),
        ("V100", 16, 125, 900),
        ("L4", 24, 121, 300),
        ("A10G", 24, 70, 600),
        ("L40S", 48, 362, 864),
        ("A100", 40, 312, 1555),
        ("H100", 80, 989, 3350),
        ("H200", 141, 989, 4800),
    ]
}
USUAL_CARD = "A10G"  # that of cluster/aws.yaml


def cards_in(text: str) -> tuple[int, Card]:
    """Read a card's name, or a count and a name such as 8xH100."""
    found = re.fullmatch(r"(?:([1-9]\d{0,3})X)?(\w+)", text.upper())
    if not found or found[2] not in CARDS:
        raise ValueError(
            f"'{text}' is not a card such as H100 or 8xH100. Known: {', '.join(CARDS)}"
        )
    return int(found[1] or 1), CARDS[found[2]]
