"""The names of the analyses and exports. `--help` lists them, so this imports nothing."""

ANALYSES = (
    "ood",
    "low-data",
    "label-noise",
    "robustness",
    "transfer",
    "representation",
    "sensitivity",
)
EXPORT_FORMATS = ("transformers", "onnx")
