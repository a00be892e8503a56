"""The Ray Tune trainable for a user's own Tuner: settings in, plain numbers out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from ray import tune

from infotune.config import STRONGEST_DECAY, Code, Point, Reading, Settings
from infotune.data.dataset import Dataset
from infotune.errors import UsageError
from infotune.scoring.metrics import WORST_SCORE, outputs_for
from infotune.study.files import write_bytes
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import Examples, TrainingData, tokenize
from infotune.trainables.objectives.custom import type_of
from infotune.trainables.training.checkpoint import Checkpoint
from infotune.trainables.training.states import cached_depth, with_frozen_states
from infotune.trainables.training.trainer import DivergedError, Trainer
from infotune.trainables.worker.memory import keep_freed_memory

CHECKPOINT_FILE = "checkpoint.safetensors"
_WORST_ERROR = 1e30


@dataclass(frozen=True)
class TrialInputs:
    """What all trials share. It reaches each actor once, through Ray's object store."""

    backbone: Backbone
    dataset: Dataset  # without its test split
    objective: str
    code: Code | None
    defaults: Point  # for the settings that a config leaves out
    seed: int
    tokenized: dict[Reading, TrainingData] = field(default_factory=dict)
    latest: dict[tuple[Reading, int], TrainingData] = field(default_factory=dict)

    def data(self, settings: Settings) -> TrainingData:
        key = settings.reading
        if key not in self.tokenized:
            self.backbone.check_can_read(settings.max_tokens)
            target, tokenizer = self.dataset.target, self.backbone.tokenizer
            train, validation = (
                Examples(tokenize(tokenizer, split, *key), outputs_for(split.labels, target))
                for split in (self.dataset.splits["train"], self.dataset.splits["validation"])
            )
            self.tokenized[key] = TrainingData(target, train, validation)
        return self.tokenized[key]

    def with_states(self, settings: Settings, device: torch.device) -> TrainingData:
        """Each actor computes the frozen layers' states once, and keeps the latest."""
        depth = cached_depth(self.backbone.model, settings.model_dump())
        if (key := (settings.reading, depth)) not in self.latest:
            self.latest.clear()
            data = self.data(settings)
            self.latest[key] = with_frozen_states(self.backbone.model, data, depth, device)
        return self.latest[key]


class FineTuning(tune.Trainable):
    """One step is one epoch. `infotune.trainable` binds `inputs` to it."""

    def setup(self, config: dict[str, Any], inputs: TrialInputs | None = None) -> None:
        assert inputs is not None, "tune.with_parameters passes them"
        if self.is_actor():
            keep_freed_memory()
        self._inputs = inputs
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Built on first use: Tune reports an error in a step as that trial's own.
        self._trainer: Trainer | None = None
        return True

    def step(self) -> dict[str, Any]:
        trainer = self._started()
        try:
            # A trial may be restored from the checkpoint of its last epoch.
            epoch = trainer.epochs[-1] if trainer.finished else trainer.run_epoch()
        except DivergedError:
            # Not NaN, which ASHA never prunes, and not a missing metric, which ends the search.
            worst = _WORST_ERROR if trainer.data.target.lower_is_better else WORST_SCORE
            return {"score": worst, "best_score": worst, "diverged": 1, "done": True}
        return {
            "score": epoch.score,
            "best_score": trainer.epochs[epoch.best_epoch - 1].score,
            "best_epoch": epoch.best_epoch,
            "validation_loss": epoch.validation_loss,
            **{f"loss_{name}": value for name, value in epoch.losses.items()},
            "diverged": 0,
            "done": trainer.finished,
        }

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        trainer = self._started()
        parts = Checkpoint("", trainer.epochs, trainer.state(), {}).parts()
        write_bytes(Path(checkpoint_dir, CHECKPOINT_FILE), *parts)

    def load_checkpoint(self, checkpoint: Any) -> None:
        saved = Checkpoint.from_bytes(Path(checkpoint, CHECKPOINT_FILE).read_bytes())
        self._started().restore(saved.state, saved.epochs)

    def _started(self) -> Trainer:
        if self._trainer is None:
            inputs = self._inputs
            objective = type_of(inputs.objective, inputs.code, inputs.dataset.target.kind)
            # A searcher may give NumPy's numbers.
            given = {n: v.item() if hasattr(v, "item") else v for n, v in self.config.items()}
            decay = given.get("weight_decay", 0)
            if inputs.defaults["optimizer"] == "adam" and float(decay) > STRONGEST_DECAY:
                given.setdefault("optimizer", "adamw")
            settings = objective.settings_type.parse(inputs.defaults | given, inputs.objective)
            inputs.backbone.check_layers(settings.layers, settings.trained_layers)
            model, device = inputs.backbone.model, self._device()
            data = inputs.with_states(settings, device)
            self._trainer = Trainer(model, data, objective, settings, inputs.seed, device)
        return self._trainer

    def _device(self) -> torch.device:
        """Use what Tune gave this trial. One that was given no GPU may still see them all."""
        if not isinstance(self.trial_resources, tune.PlacementGroupFactory):  # outside a Tuner
            return torch.device("cpu")
        resources = self.trial_resources.required_resources
        torch.set_num_threads(max(1, int(resources.get("CPU", 1))))
        if resources.get("GPU") and not torch.cuda.is_available():
            raise UsageError("PyTorch sees no GPU on this node. Check its build and the driver.")
        return torch.device("cuda" if resources.get("GPU") else "cpu")
