"""Check that a backbone can read a task's rows, before any trial fails on them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from infotune.config import Settings
from infotune.errors import UsageError, first_line
from infotune.messages import counted, user_log
from infotune.spaces.candidates import load_candidates
from infotune.study.plan import Arm
from infotune.trainables.backbone import Backbone
from infotune.trainables.data import Tokens
from infotune.trainables.encoders import encoder_for

_MOST_UNKNOWN_TOKENS = 0.1
_OTHER = "Give --model another encoder"


def check_backbone(
    backbone: Backbone, splits: Mapping[str, Tokens], arms: Sequence[Arm], has_gpu: bool
) -> None:
    """`arms` are those of one task."""
    task, tokenizer, train = arms[0].task, backbone.tokenizer, splits["train"]
    check_rows(backbone, splits, task)
    first, *_, last = tokenizer("a b")["input_ids"]
    reads_first = any("first" in arm.values("pooling") for arm in arms)
    if reads_first and first != last == tokenizer.cls_token_id:
        raise UsageError(
            f"{backbone.name} puts its class token last, and the head reads the first. "
            "Add --set pooling=mean."
        )
    precisions = {value for arm in arms for value in arm.values("precision")}
    lowered = "bfloat16" in precisions or (has_gpu and precisions != {"float32"})
    _try_a_step(backbone, train, lowered)
    _warn_of_unknown_tokens(backbone, train, task)


def check_rows(backbone: Backbone, splits: Mapping[str, Tokens], task: str) -> None:
    if empty := sum(int((tokens.lengths == 0).sum()) for tokens in splits.values()):
        raise UsageError(
            f"{task} has {counted(empty, 'text')} for which {backbone.name} has no token at all, "
            f"such as empty ones. {_OTHER}, or remove those rows."
        )
    types = getattr(backbone.model.config, "type_vocab_size", 0)
    if 0 < types <= splits["train"].segments.max():
        raise UsageError(
            f"{task} has pairs of texts, and {backbone.name} has no token type for the second. "
            f"{_OTHER}."
        )


def _try_a_step(backbone: Backbone, train: Tokens, bfloat16: bool) -> None:
    """Take two short rows forward and backward. This CPU's bfloat16 stands in for a GPU's."""
    encoder = encoder_for(backbone.model)
    encoder.configure(
        Settings(precision="bfloat16" if bfloat16 else "float32")
    ).exact_scores = False
    try:
        z = encoder(train.take(np.argsort(train.lengths, kind="stable")[:2]))
        torch.autograd.grad(z.square().sum(), list(encoder.parameters()), allow_unused=True)
    except Exception as error:  # an architecture may fail in any way
        cure = "Add --set precision=float32" if bfloat16 else _OTHER
        raise UsageError(
            f"{backbone.name} fails in a training step{' in bfloat16' * bfloat16}: "
            f"{first_line(error)}. {cure}."
        ) from error


def _warn_of_unknown_tokens(backbone: Backbone, train: Tokens, task: str) -> None:
    tokenizer = backbone.tokenizer
    unknown = int(np.count_nonzero(train.ids == tokenizer.unk_token_id))
    known = int(np.count_nonzero(~np.isin(train.ids, tokenizer.all_special_ids)))
    if unknown > _MOST_UNKNOWN_TOKENS * (unknown + known):
        model = load_candidates().multilingual[0].model
        example = f", such as {model}" * (model != backbone.name)
        user_log.warning(
            f"{task}: {backbone.name} reads {unknown / (unknown + known):.0%} of the tokens as "
            f"unknown. {_OTHER} that knows their script{example}."
        )
