"""Find the best way to fine-tune a text encoder with CIFM and SPC."""

import typing as _typing
from importlib import import_module as _import_module
from pathlib import Path as _Path

from infotune.errors import StudyFailedError, UsageError

__version__ = "0.2.0"

# A clone without symbolic links has plain files where search/ and its siblings should be.
if not (_Path(__file__).parent / "search").is_dir():
    __path__.append(str(_Path(__file__).resolve().parent.parent))

# The whole public API. Each name is imported on first use, since most need PyTorch.
_HOMES = {
    "Batch": "trainables.data",
    "Encoder": "trainables.encoders.base",
    "Learner": "trainables.training.learner",
    "Objective": "trainables.objectives.base",
    "Settings": "config",
    "Target": "config",
    "Terms": "trainables.objectives.base",
    "Tokens": "trainables.data",
    "load_model": "api.model",
    "load_study": "api.results",
    "search_space": "api.ray_tune",
    "trainable": "api.ray_tune",
    "tune": "api.tuning",
}
__all__ = [
    "Batch",
    "Encoder",
    "Learner",
    "Objective",
    "Settings",
    "StudyFailedError",
    "Target",
    "Terms",
    "Tokens",
    "UsageError",
    "load_model",
    "load_study",
    "search_space",
    "trainable",
    "tune",
]

if _typing.TYPE_CHECKING:
    from infotune.api.model import load_model
    from infotune.api.ray_tune import search_space, trainable
    from infotune.api.results import load_study
    from infotune.api.tuning import tune
    from infotune.config import Settings, Target
    from infotune.trainables.data import Batch, Tokens
    from infotune.trainables.encoders.base import Encoder
    from infotune.trainables.objectives.base import Objective, Terms
    from infotune.trainables.training.learner import Learner
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'infotune' has no attribute '{name}'")
        return getattr(_import_module(f"infotune.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
