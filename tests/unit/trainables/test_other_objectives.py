"""The baselines' terms, against independent forms of their maths."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import CPU, trainer_for, without_dropout
from torch.distributions import Normal, kl_divergence

from infotune.trainables.objectives.losses import mean_entropy, supervised_contrast
from infotune.trainables.objectives.mine import Mine


def step_of(backbone, objective, **settings):
    trainer = trainer_for(backbone, objective, dropout=0, **settings)
    without_dropout(trainer.encoder)
    batch = trainer.data.train.batch(np.arange(16), CPU)
    torch.manual_seed(0)
    terms = trainer.objective.backward(trainer.encoder, batch)
    return trainer, batch, {name: term.item() for name, term in terms.items()}


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_mine_finds_the_mutual_information_of_correlated_gaussians(correlation):
    def sample(rows):
        x = torch.randn(rows, 2)
        return x, correlation * x + math.sqrt(1 - correlation**2) * torch.randn(rows, 2)

    torch.manual_seed(0)
    mine = Mine(width=2)
    optimizer = torch.optim.Adam(mine.parameters(), 2e-3, maximize=True)
    for _ in range(500):
        optimizer.zero_grad()
        mine(*sample(256)).backward()
        optimizer.step()
    with torch.no_grad():
        assert mine(*sample(50_000)).item() == pytest.approx(
            -math.log(1 - correlation**2), abs=0.06
        )


def test_mines_gradient_divides_by_the_moving_average():
    torch.manual_seed(0)
    mine, x, z = Mine(3), torch.randn(9, 3), torch.randn(9, 3, requires_grad=True)
    mine.log_average.fill_(math.log(4))
    torch.manual_seed(1)
    bound = mine(x, z)
    torch.manual_seed(1)
    joint = mine.critic(torch.cat([x, z], 1)).mean()
    apart = mine.critic(torch.cat([x[torch.randperm(9)], z], 1)).exp().mean()
    assert bound.item() == pytest.approx((joint - apart.log()).item(), abs=1e-6)
    expected = torch.autograd.grad(joint - apart / (0.9 * 4 + 0.1 * apart.item()), z)
    torch.testing.assert_close(torch.autograd.grad(bound, z), expected)


def test_the_critic_raises_the_bound_under_both_and_the_encoder_under_cifm_alone(tiny):
    def gradients(objective, **settings):
        trainer, batch, _ = step_of(tiny(), objective, **settings)
        trainer.encoder.zero_grad(), trainer.objective.zero_grad()
        torch.manual_seed(0)
        z, x = trainer.encoder(batch.tokens), trainer.encoder.mean_embeddings(batch.tokens)
        trainer.objective.mine.log_average.zero_()
        if settings["beta"] == 0:  # the bound itself, as the reference
            trainer.objective.mine(x, z).backward()
        else:
            (trainer.objective.weights()["mine"] * trainer.objective.bound(x, z)).backward()
        return trainer.objective.mine.critic[0].weight.grad, trainer.encoder.word_embeddings().grad

    critic, encoder = gradients("mine-ib", beta=0)
    torch.testing.assert_close(gradients("mine-ib", beta=2), (-2 * critic, 2 * encoder))
    torch.testing.assert_close(gradients("cifm-mine", beta=2, rate=0), (-2 * critic, -2 * encoder))


def test_x_is_the_detached_mean_of_the_word_embeddings(tiny):
    trainer, batch, _ = step_of(tiny(), "mine-ib")
    table, tokens = tiny().model.get_input_embeddings().weight, batch.tokens
    rows = np.split(tokens.ids, tokens.starts[1:])
    x = trainer.encoder.mean_embeddings(tokens)
    torch.testing.assert_close(x, torch.stack([table[ids].mean(dim=0) for ids in rows]))
    assert not x.requires_grad


def test_the_confidence_penalty(tiny):
    logits = torch.randn(7, 4)
    expected = stats.entropy(special.softmax(logits.numpy(), axis=1), axis=1).mean()
    assert mean_entropy(logits).item() == pytest.approx(expected, rel=1e-5)
    terms = step_of(tiny(), "ce-cp", beta=0.3)[2]
    assert terms["total"] == pytest.approx(terms["task"] - 0.3 * terms["entropy"])


def test_the_supervised_contrastive_loss(tiny):
    z, labels = torch.randn(6, 5), [0, 0, 0, 1, 1, 2]
    unit = (z / z.norm(dim=1, keepdim=True)).numpy()
    near = np.exp(unit @ unit.T / 0.3)
    losses = [
        np.mean([-np.log(near[i, j] / (near[i].sum() - near[i, i])) for j in partners])
        for i in range(6)
        if (partners := [j for j in range(6) if j != i and labels[j] == labels[i]])
    ]
    found = supervised_contrast(z, torch.tensor(labels), 0.3)
    assert found.item() == pytest.approx(np.mean(losses), rel=1e-4)
    assert supervised_contrast(z, torch.arange(6), 0.3) == 0
    terms = step_of(tiny(), "ce-scl", lam=0.3)[2]
    assert terms["total"] == pytest.approx(0.7 * terms["task"] + 0.3 * terms["contrast"])


def test_adversarial_training_moves_the_word_embeddings_alone(tiny):
    trainer, batch, _ = step_of(tiny(), "ce")
    table = trainer.encoder.word_embeddings()
    table.data += 0.5 * table.grad / table.grad.norm()
    expected = trainer.objective.terms(trainer.encoder, batch)["task"].item()
    terms = step_of(tiny(), "ce-at", radius=0.5)[2]
    assert terms["perturbed_task"] == pytest.approx(expected, rel=1e-5)
    assert terms["perturbed_task"] > terms["task"]


@pytest.mark.parametrize("objective", ["vib", "meib"])
def test_the_bottlenecks(tiny, objective):
    trainer, batch, terms = step_of(tiny(), objective, beta=0.3, latent=5)
    head, z = trainer.objective.head, trainer.encoder(batch.tokens)
    latent = Normal(head.mean(z), head.log_variance(z).exp().sqrt())
    term = kl_divergence(latent, Normal(0, 1)).sum(dim=1).mean()
    if objective == "meib":
        term = (1.5 - latent.entropy().mean(dim=1)).clamp(min=0).mean()
    assert term > 0
    assert terms["total"] == pytest.approx(terms["task"] + 0.3 * term.item(), rel=1e-5)
    torch.testing.assert_close(head(z), head.decoder(latent.mean))
