"""Which texts get a multilingual candidate."""

import pytest
from support import FIXTURES

from infotune.config import read_yaml
from infotune.data.builtin import catalog, load_task
from infotune.search.plan.language import MOST_FOREIGN, foreign_share

SAMPLES = read_yaml(FIXTURES / "languages.yaml")
ENGLISH = load_task("demo").splits["train"].texts


@pytest.mark.parametrize("language", SAMPLES)
def test_another_language_is_found_alone_and_among_english(language):
    assert foreign_share(SAMPLES[language]) > 0.5
    assert MOST_FOREIGN < foreign_share(SAMPLES[language] + ENGLISH[:15]) < 0.6


def test_slang_jargon_and_texts_without_words_are_english():
    texts = [
        "@user omg sooo happy with my new phone 😀 #blessed #tgif can't wait to use it",
        "The patient was given metformin for type 2 diabetes, with no sign of acidosis.",
        "NullPointerException in OrderService.java:42, see https://example.org/de/fehler",
        *("12 + 34", "", "ok", "No.", "😀😀"),
    ]
    assert foreign_share(texts) == foreign_share(ENGLISH) == foreign_share([""]) == 0


@pytest.mark.usefixtures("benchmarks")
@pytest.mark.parametrize("task", catalog())
def test_the_benchmarks_are_plainly_english(task):
    rows = load_task(task).sample(500).splits["train"]
    assert foreign_share(rows.texts + (rows.pairs or [])) < MOST_FOREIGN / 2
