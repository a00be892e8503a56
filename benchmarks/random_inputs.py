"""Models with random weights, and random rows of MELD's lengths. Nothing is downloaded."""

from typing import Any

import numpy as np
import torch
import transformers

from infotune.config import Target
from infotune.trainables.data import Examples, Tokens, TrainingData

ROBERTA_BASE = {"width": 768, "layers": 12, "heads": 12, "words": 50265}
TRAIN_ROWS, VALIDATION_ROWS, TEST_ROWS = 9989, 1109, 2610
TARGET = Target(kind="classification", names=tuple("abcdefg"), metrics=("macro_f1",))
# The share of MELD's training rows that have at most this many of roberta-base's tokens.
_LENGTHS = {2: 0, 4: 0.0955, 6: 0.2048, 9: 0.3669, 13: 0.568, 18: 0.7391}
_LENGTHS |= {24: 0.8701, 30: 0.9453, 36: 0.9824, 44: 0.9957, 56: 0.9995, 92: 1}
_SPECIAL_IDS = 5
_WORDS_IN_USE = 6000


def random_model(family: str, width: int, layers: int, heads: int, words: int) -> Any:
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 4 * width
    ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, vocab_size=words, **sizes, **ids)
    torch.manual_seed(0)
    return transformers.AutoModel.from_config(config).eval()


def random_examples(rows: int, words: int, longest: int = 128, seed: int = 0) -> Examples:
    rng = np.random.default_rng(seed)
    shares = rng.permutation((np.arange(rows) + 0.5) / rows)
    lengths = np.ceil(np.interp(shares, list(_LENGTHS.values()), list(_LENGTHS))).astype(int)
    lengths = lengths.clip(max=longest)
    ids = rng.integers(_SPECIAL_IDS, min(words // 2, _WORDS_IN_USE), lengths.sum())
    labels = rng.integers(len(TARGET.names), size=rows)
    return Examples(Tokens(ids, np.zeros(len(ids), np.int8), lengths), labels)


def random_data(train: int, validation: int, words: int, longest: int = 128) -> TrainingData:
    splits = (
        random_examples(rows, words, longest, seed) for seed, rows in enumerate((train, validation))
    )
    return TrainingData(TARGET, *splits)
