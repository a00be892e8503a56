"""Find the best way to fine-tune a text encoder with CIFM and SPC."""

from pathlib import Path as _Path

__version__ = "0.1.0"

# A clone without symbolic links has plain files where search/ and its siblings should be.
if not (_Path(__file__).parent / "search").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))
