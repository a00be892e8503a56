"""Find what a study recorded by its full path, after the project's folder has been moved."""

from pathlib import Path

_LEVELS = 3  # above the study, at which the project's folder may be


def after_move(recorded: Path, study: Path, least_parts: int = 1) -> Path:
    """Return the path if it exists, or else the longest tail of it that exists near the study."""
    if recorded.exists() or not recorded.is_absolute():
        return recorded
    tails = [recorded.parts[start:] for start in range(1, len(recorded.parts) - least_parts + 1)]
    near = (top.joinpath(*tail) for tail in tails for top in study.resolve().parents[:_LEVELS])
    return next((path for path in near if path.exists()), recorded)
