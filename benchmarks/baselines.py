"""Score the baselines that learn from words, beside the papers' rows for them.

python benchmarks/baselines.py [TASK ...]
"""

import sys

from infotune.baselines.tfidf import fit_tfidf, most_rows
from infotune.baselines.words import fit_word_baseline
from infotune.data.builtin import load_task
from infotune.spaces.scores import published_rows
from infotune.trainables.backbone import load_backbone


def main() -> None:
    tokenizer = load_backbone("intfloat/e5-small-v2").tokenizer
    for task in sys.argv[1:] or ["emotion", "irony"]:
        dataset = load_task(task)
        for name in ("svm", "fasttext", "bilstm"):
            is_svm = name == "svm"
            ours = (
                fit_tfidf(dataset, tokenizer, "tokens", most_rows(dataset, "tokens")).baseline
                if is_svm
                else fit_word_baseline(name, dataset)
            )
            published = [row.scores.get(task) for row in published_rows() if row.method == name]
            print(
                f"{task:<10}{name:<9}test {ours.test_score:.2f}, published {published[0]}; "
                f"validation {ours.validation_score:.2f}, {ours.seconds:.0f} s, {ours.settings}",
                flush=True,
            )


if __name__ == "__main__":
    main()
