"""What a worker does about being interrupted and about memory."""

import numpy as np
import pytest
import torch
from support import CPU, trainer_for, weights_of

from infotune.trainables.training.checkpoint import Checkpoint


def history(trainer):
    return [epoch.model_dump(exclude={"seconds"}) for epoch in trainer.epochs]


@pytest.mark.parametrize(
    ("family", "objective", "weight_decay"),
    [("bert", "cifm-mine", 0.01), ("roberta", "spc", 0), ("distilbert", "cifm", 0.01)],
)
def test_a_restored_run_ends_bit_for_bit_as_an_undisturbed_one(
    tiny, family, objective, weight_decay
):
    def new():
        return trainer_for(tiny(family), objective, weight_decay=weight_decay, epochs=3, warmup=0.5)

    undisturbed = new()
    undisturbed.run_epoch()
    content = b"".join(Checkpoint("mine", undisturbed.epochs, undisturbed.state(), {}).parts())
    undisturbed.run_epoch(), undisturbed.run_epoch()

    resumed, checkpoint = new(), Checkpoint.from_bytes(content)
    resumed.restore(checkpoint.state, checkpoint.epochs)
    resumed.run_epoch(), resumed.run_epoch()

    assert resumed.finished
    assert history(resumed) == history(undisturbed)
    torch.testing.assert_close(weights_of(resumed), weights_of(undisturbed), atol=0, rtol=0)


@pytest.mark.parametrize("recipe", ["paper", "released"])
@pytest.mark.parametrize("family", ["bert", "modernbert", "ernie"])
def test_activation_checkpointing_holds_less_and_changes_nothing(tiny, family, recipe):
    held, weights = [], []
    for saving in (False, True):
        trainer = trainer_for(tiny(family), "cifm", recipe=recipe)
        if saving:
            trainer.encoder.save_memory()
        batch, sizes = trainer.data.train.batch(np.arange(64), CPU), []

        def note(tensor, sizes=sizes):
            sizes.append(tensor.nbytes)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            trainer.objective.terms(trainer.encoder, batch)
        held.append(sum(sizes))
        trainer.run_epoch()
        weights.append(weights_of(trainer))
    assert held[1] < held[0] / 3
    torch.testing.assert_close(*weights, atol=0, rtol=0)
