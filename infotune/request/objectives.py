"""The built-in objectives' names, which can be checked before PyTorch is loaded."""

from infotune.errors import unknown

OBJECTIVE_NAMES = (
    *("ce", "cifm", "spc", "ifm", "pc", "cifm-mine"),
    *("ce-cp", "ce-at", "ce-scl", "vib", "mine-ib", "meib"),
)
ALIASES = {"mse": "ce", "mse-at": "ce-at"}


def usual_name(name: str) -> str:
    plain = name.lower().replace("+", "-")  # the papers write CE+CP
    return ALIASES.get(plain, plain)


def resolve_objective(name: str) -> str:
    if (resolved := usual_name(name)) not in OBJECTIVE_NAMES:
        raise unknown("objective", name, [*OBJECTIVE_NAMES, "FILE.py:Name"])
    return resolved
