"""Time a CIFM step on MELD against the usual way of writing it, in one run.

The usual way: the stock model, a batch padded to its longest row, and a pass for each view.
Both sides train the same model on the same batches, in turn, so that drift hits them alike.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from infotune.tasks.builtin import load_task
from infotune.trainables.backbone import Backbone, load_backbone
from infotune.trainables.batches import Examples, TrainingData, tokenize
from infotune.trainables.loop import Trainer
from infotune.trainables.objectives.flow import Cifm, CifmSettings

# Published for MELD with RoBERTa. At rate 1, every step is perturbed.
SETTINGS = CifmSettings(beta=1, tau=1, rate=1, radius=1)
CPU = torch.device("cpu")


class UsualStep:
    def __init__(self, backbone: Backbone, classes: int) -> None:
        self.model = copy.deepcopy(backbone.model).train()
        self.head = nn.Sequential(
            nn.ReLU(),
            nn.Dropout(SETTINGS.dropout),
            nn.Linear(self.model.config.hidden_size, classes),
        )
        self.parameters = [*self.model.parameters(), *self.head.parameters()]
        self.optimizer = torch.optim.Adamax(self.parameters, SETTINGS.learning_rate)
        self.targets = [
            tensor
            for name, tensor in self.model.named_parameters()
            if "word_embeddings" in name or ".layer.0." in name
        ]

    def loss(self, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        z, other = (self.model(**inputs).last_hidden_state[:, 0] for _ in range(2))
        cosines = functional.normalize(z) @ functional.normalize(other).T
        info_nce = functional.cross_entropy(cosines / SETTINGS.tau, torch.arange(len(z)))
        return functional.cross_entropy(self.head(z), labels) + SETTINGS.beta * info_nce

    def __call__(self, inputs: dict[str, Tensor], labels: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(inputs, labels).backward()
        originals = [tensor.data.clone() for tensor in self.targets]
        for tensor in self.targets:
            if tensor.grad is not None and (norm := tensor.grad.norm()) > 0:
                tensor.data.add_(SETTINGS.radius * tensor.grad / norm)
        self.loss(inputs, labels).backward()
        for tensor, original in zip(self.targets, originals, strict=True):
            tensor.data = original
        nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()


def typical_batches(lengths: NDArray, count: int) -> list[NDArray]:
    """Batches of a shuffled epoch, at even quantiles of their padding.

    One long row decides a batch's padding, so a few taken at random would not stand for the epoch.
    """
    order = np.random.default_rng(0).permutation(len(lengths))
    size = SETTINGS.batch_size
    batches = order[: len(order) // size * size].reshape(-1, size)
    by_padding = batches[np.argsort(lengths[batches].max(axis=1) / lengths[batches].mean(axis=1))]
    chosen = by_padding[((np.arange(count) + 0.5) / count * len(batches)).astype(int)]
    for name, rows in (("the epoch", batches), ("the timed batches", chosen)):
        padding = lengths[rows].max(axis=1).mean() / lengths[rows].mean()
        print(f"padded/real tokens in {name}: {padding:.2f}")
    return list(chosen)


def seconds(step: Callable[[], object]) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=8, help="timed, after one that is not")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    meld, backbone = load_task("meld"), load_backbone(options.model)
    train = meld.splits["train"]
    examples = Examples(tokenize(backbone.tokenizer, train, SETTINGS.max_tokens), train.labels)
    data = TrainingData(meld.target, examples, examples)
    ours = Trainer(backbone.model, data, Cifm, SETTINGS, seed=0, device=CPU)
    usual = UsualStep(backbone, len(meld.target.names))

    batches = typical_batches(examples.tokens.lengths, options.steps)
    print(f"{options.model}, batch {SETTINGS.batch_size}, {options.threads} threads")
    print("step  padded/real tokens  usual (s)  infotune (s)  ratio")
    times = []
    for step, rows in enumerate([batches[0], *batches]):
        batch = examples.batch(rows, CPU)
        padded = backbone.tokenizer(
            train.take(rows).texts,
            padding=True,
            truncation=True,
            max_length=SETTINGS.max_tokens,
            return_tensors="pt",
        )
        slow = seconds(partial(usual, dict(padded), batch.labels))
        fast = seconds(partial(ours.step, batch))
        if step:
            times.append((slow, fast))
            padding = padded["input_ids"].numel() / len(batch.tokens.ids)
            print(f"{step:4}  {padding:18.2f}  {slow:9.2f}  {fast:12.2f}  {slow / fast:5.2f}")
    slow, fast = map(statistics.fmean, zip(*times, strict=True))
    print(f"mean  {'':18}  {slow:9.2f}  {fast:12.2f}  {slow / fast:5.2f}")


if __name__ == "__main__":
    main()
