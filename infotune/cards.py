"""NVIDIA's common GPUs, by the figures on their data sheets."""

import re
from typing import NamedTuple


class Card(NamedTuple):
    name: str
    memory: float  # bytes
    flops: float  # a second, in dense products of 16-bit numbers
    float32_flops: float
    bandwidth: float  # bytes a second


CARDS = {
    name: Card(name, gigabytes * 1e9, teraflops * 1e12, in_float32 * 1e12, bandwidth * 1e9)
    for name, gigabytes, teraflops, in_float32, bandwidth in [
        ("T4", 16, 65, 8, 320),
        ("V100", 16, 125, 16, 900),
        ("L4", 24, 121, 30, 300),
        ("A10G", 24, 70, 31, 600),
        ("L40S", 48, 362, 92, 864),
        ("A100", 40, 312, 20, 1555),
        ("H100", 80, 989, 67, 3350),
        ("H200", 141, 989, 67, 4800),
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
