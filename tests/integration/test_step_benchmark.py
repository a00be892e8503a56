"""The step benchmark compares like with like."""

import copy

import numpy as np
import pytest
import torch
from support import CPU, ROOT, demo_data, trainer_for, without_dropout
from torch.utils.flop_counter import FlopCounterMode

from infotune.trainables.data import Batch, Tokens

BATCH = 128


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


@pytest.mark.parametrize("kind", ["classification", "regression"])
@pytest.mark.parametrize("objective", ["cifm", "spc"])
@pytest.mark.parametrize("views_together", [False, True])
def test_the_contenders_compute_our_gradients(tiny, objective, kind, views_together):
    from contenders import Case, StockModel

    ours, data, rows = trainer_for(tiny(), objective, kind), demo_data(tiny(), kind), np.arange(16)
    case = Case(copy.deepcopy(tiny().model), data.target, data.train, objective, CPU)
    stock, head = without_dropout(StockModel(case, views_together)), ours.objective.head
    stock.linear = copy.deepcopy(head.linear if objective == "cifm" else head.mean)
    stock.log_variance = copy.deepcopy(getattr(head, "log_variance", None))

    def one_pass():
        stock(**case.padded(rows))["loss"].backward()

    torch.manual_seed(0)
    stock.gather_gradients(one_pass)
    torch.manual_seed(0)
    without_dropout(ours.objective).backward(
        without_dropout(ours.encoder), data.train.batch(rows, CPU)
    )
    for side in ("0.intermediate.dense", "2.attention.self.value"):
        theirs, mine = (
            model.get_submodule(f"encoder.layer.{side}").weight.grad
            for model in (stock.model, ours.encoder.model)
        )
        assert (mine - theirs).norm() < 0.01 * theirs.norm()


@pytest.mark.parametrize("objective", ["cifm", "spc"])
def test_useful_arithmetic_is_what_pytorch_counts_where_nothing_is_padded(tiny, objective):
    from arithmetic import useful_flops

    lengths = np.full(BATCH, 40)
    tokens = Tokens(np.full(40 * BATCH, 7), np.zeros(40 * BATCH, int), lengths)
    trainer = trainer_for(tiny(), objective)
    with FlopCounterMode(display=False) as counter:
        trainer.step(Batch(tokens, torch.zeros(BATCH, dtype=torch.long)))
    useful = useful_flops(tiny().model.config, lengths, objective, BATCH)
    assert 0.99 * counter.get_total_flops() < useful <= counter.get_total_flops()
