"""Tell how much of some texts is in another language than English."""

import re
from collections.abc import Sequence
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from infotune.data.copies import without_links

# English tweets, dialogues and questions stay under a fifth of this.
MOST_FOREIGN = 0.05
_ODDS_AGAINST_ENGLISH = 10  # so that a text that is too short to tell counts as English
_CHARACTERS = 500  # of a text
_HASHTAG = re.compile(r"#\w+")


def foreign_share(texts: Sequence[str]) -> float:
    """Give the share of the texts' bytes that langid (Lui and Baldwin, 2012) finds foreign."""
    foreign = total = 0
    for text in texts:
        words = _HASHTAG.sub("", without_links(text[:_CHARACTERS]))
        size = sum(len(character.encode()) for character in words if character.isalpha())
        chances = dict(_identifier().rank(words))
        foreign += size * (max(chances.values()) > _ODDS_AGAINST_ENGLISH * chances["en"])
        total += size
    return foreign / max(1, total)


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
