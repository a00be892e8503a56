"""The analyses' names. `--help` lists them, so this imports nothing."""

ANALYSES = (
    "ood",
    "low-data",
    "label-noise",
    "robustness",
    "transfer",
    "representation",
    "sensitivity",
)
