"""Tell whether a tokenizer was made for the language of some texts."""

import re
from collections.abc import Sequence

from transformers import PreTrainedTokenizerBase

# English tweets and technical texts stay well below this, and other languages lie above it.
MOST_UNKNOWN = 0.4
_WORD = re.compile(r"[^\W\d_]+")


def unknown_share(tokenizer: PreTrainedTokenizerBase, texts: Sequence[str]) -> float:
    """Compute the share of words that are not in the vocabulary whole.

    In a script without spaces, all the letters between two marks count as one word.
    """
    words = [word for text in texts for word in _WORD.findall(text[:1000])]
    if not words:
        return 0.0
    pieces = tokenizer(words, add_special_tokens=False)["input_ids"]
    return sum(len(ids) != 1 or ids[0] == tokenizer.unk_token_id for ids in pieces) / len(words)
