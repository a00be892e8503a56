"""CIFM inside transformers' Trainer, on one device: python examples/hf_trainer.py

Trainer needs the package `accelerate`.
"""

import tempfile
from importlib.resources import files
from typing import Any

import datasets
import pandas as pd
import torch
from transformers import AutoModel, AutoTokenizer, Trainer, TrainingArguments, set_seed

import infotune

NAME = "google/bert_uncased_L-2_H-128_A-2"
DEMO = files("infotune.data") / "catalog/demo"  # model-written customer messages


class LearnerTrainer(Trainer):
    """CIFM takes two backward passes, so it replaces the whole step and not only the loss."""

    def training_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> torch.Tensor:
        total: torch.Tensor = model.train().backward(inputs, inputs["labels"])["total"]
        return total

    @torch.no_grad()
    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        logits = model.eval()(inputs)
        labels = inputs["labels"].to(logits.device)
        return torch.nn.functional.cross_entropy(logits, labels), logits, labels


def rows_of(split: str) -> datasets.Dataset:
    frame = pd.read_csv(str(DEMO / f"{split}.csv"))
    encoded = tokenizer(list(frame.text), truncation=True, max_length=128)
    return datasets.Dataset.from_dict({**encoded, "labels": [*map(classes.index, frame.topic)]})


set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(NAME)
classes = sorted(set(pd.read_csv(str(DEMO / "train.csv")).topic))
learner = infotune.Learner(
    AutoModel.from_pretrained(NAME), "cifm", classes=len(classes), pooling="mean", radius=0.1
)

with tempfile.TemporaryDirectory() as folder:
    trainer = LearnerTrainer(
        model=learner,
        args=TrainingArguments(
            folder,
            learning_rate=1e-3,
            num_train_epochs=6,
            per_device_train_batch_size=16,
            remove_unused_columns=False,  # a Learner takes its inputs as one dict
            save_strategy="no",
        ),
        train_dataset=rows_of("train"),
        eval_dataset=rows_of("validation"),
        processing_class=tokenizer,
        compute_metrics=lambda found: {
            "accuracy": (found.predictions.argmax(1) == found.label_ids).mean()  # type: ignore[union-attr]
        },
    )
    trainer.train()
    print(f"accuracy: {trainer.evaluate()['eval_accuracy']:.3f}")
