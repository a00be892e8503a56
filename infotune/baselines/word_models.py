"""The two small networks of the baselines `fasttext` and `bilstm`, which learn from scratch."""

import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn

# Scripts without spaces give a token for each character, as do punctuation and emoji.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[^\W{_UNSPACED}]+|\S"
_WIDTH = 100
_MOST_WORDS_IN_A_TEXT = 128
_BUCKETS = 200_000
_SUBWORD_LENGTHS = (3, 4, 5)
_MOST_KNOWN_WORDS = 50_000
_PADDING, _UNKNOWN = 0, 1


class WordModel(nn.Module, ABC):
    """Turns texts into vectors of `width`."""

    width: int
    dropout: float
    learning_rate: float

    @abstractmethod
    def ids(self, text: str) -> Tensor: ...

    @abstractmethod
    def forward(self, rows: Sequence[Tensor]) -> Tensor: ...


class FastText(WordModel):
    """The mean embedding of a text's words, word pairs and subwords (Joulin et al., 2017)."""

    width, dropout, learning_rate = _WIDTH, 0.0, 0.01

    def __init__(self, texts: Sequence[str]) -> None:
        super().__init__()
        self.embeddings = nn.EmbeddingBag(_BUCKETS, _WIDTH, sparse=True)
        nn.init.uniform_(self.embeddings.weight, -1 / _WIDTH, 1 / _WIDTH)
        self._subwords = cache(_subword_buckets)

    def ids(self, text: str) -> Tensor:
        words = _words(text)
        ids = [bucket for word in words for bucket in self._subwords(word)]
        return torch.tensor(ids + [_bucket(" ".join(pair)) for pair in pairwise(words)])

    def forward(self, rows: Sequence[Tensor]) -> Tensor:
        starts = torch.tensor([0, *map(len, rows[:-1])]).cumsum(0)
        means: Tensor = self.embeddings(torch.cat(list(rows)), starts)
        return means


class BiLstm(WordModel):
    """The highest state along a text of an LSTM that reads its words in both directions."""

    width, dropout, learning_rate = 2 * _WIDTH, 0.5, 0.003

    def __init__(self, texts: Sequence[str]) -> None:
        super().__init__()
        counts = Counter(word for text in texts for word in _words(text))
        # Words that occur once teach the model what to do with unknown ones.
        known = [word for word, count in counts.most_common(_MOST_KNOWN_WORDS) if count > 1]
        self._known = {word: index for index, word in enumerate(known, _UNKNOWN + 1)}
        self.embeddings = nn.Embedding(len(known) + 2, _WIDTH, _PADDING, sparse=True)
        nn.init.normal_(self.embeddings.weight, std=0.1)
        self.noise = nn.Dropout(self.dropout)
        self.lstm = nn.LSTM(_WIDTH, _WIDTH, bidirectional=True)

    def ids(self, text: str) -> Tensor:
        return torch.tensor([self._known.get(word, _UNKNOWN) for word in _words(text)])

    def forward(self, rows: Sequence[Tensor]) -> Tensor:
        packed = nn.utils.rnn.pack_sequence(list(rows), enforce_sorted=False)
        states, _ = self.lstm(packed._replace(data=self.noise(self.embeddings(packed.data))))
        return nn.utils.rnn.pad_packed_sequence(states, padding_value=-1)[0].amax(dim=0)


WORD_MODELS: dict[str, type[FastText] | type[BiLstm]] = {"fasttext": FastText, "bilstm": BiLstm}


def _words(text: str) -> list[str]:
    return re.findall(_WORD, text.lower())[:_MOST_WORDS_IN_A_TEXT] or [""]


def _subword_buckets(word: str) -> list[int]:
    marked = f"<{word}>"
    parts = (marked[at : at + n] for n in _SUBWORD_LENGTHS for at in range(len(marked) - n + 1))
    return [_bucket(part) for part in dict.fromkeys([marked, *parts])]


def _bucket(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace")) % _BUCKETS
