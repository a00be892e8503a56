"""Write a re-run's weights as a model folder that plain `transformers` can load."""

import copy
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from infotune.config import Target
from infotune.study.files import atomically, write_json
from infotune.study.runs import Run
from infotune.trainables.backbone import Backbone

MODEL_FORMAT = 1


def export_model(backbone: Backbone, target: Target, run: Run, weights: Path, folder: Path) -> None:
    tensors = load_file(weights)
    model = copy.deepcopy(backbone.model)
    model.load_state_dict(_under("encoder.", tensors))
    with atomically(folder) as draft:
        model.save_pretrained(draft)
        backbone.tokenizer.save_pretrained(draft)
        save_file(_under("head.", tensors), draft / "head.safetensors")
        description = {
            "format": MODEL_FORMAT,
            "backbone": backbone.name,
            "target": target.model_dump(mode="json"),
            **run.model_dump(include={"task", "objective", "seed", "settings"}),
        }
        write_json(draft / "infotune.json", description)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
