"""The baseline `llm`: a language model labels the test rows, with no examples."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from infotune.baselines.chat import ChatClient, ChatError
from infotune.data.dataset import Dataset
from infotune.errors import UsageError
from infotune.heartbeat import in_background
from infotune.scoring.metrics import measure, overall
from infotune.study.runs import Baseline

NO_CLASS = -1  # which every metric counts as a miss
_AT_ONCE = 4
_MOST_CHARACTERS = 4000
_NUMBER = re.compile(r"-?(?:\d+(?:\.\d+)?|\.\d+)")


def score_zero_shot(
    dataset: Dataset, client: ChatClient, file: Path, check_interruption: Callable[[], None]
) -> Baseline:
    """Score the answers. `file` keeps each as it comes, so that none is asked for twice."""
    started, target, test = time.perf_counter(), dataset.target, dataset.scored
    answers = _answers(list(prompts_for(dataset)), client, file, check_interruption)
    if target.kind == "classification":
        guesses = np.array([class_in(answer, target.names) for answer in answers])
        unusable = guesses == NO_CLASS
    elif target.kind == "multilabel":
        every = np.arange(len(target.names))
        guesses = np.array([np.isin(every, _named_in(answer, target.names)) for answer in answers])
        said_none = np.array([_plain(answer).strip(".") == "none" for answer in answers])
        unusable = ~guesses.any(axis=1) & ~said_none
    else:
        guesses = np.array([number_in(answer) for answer in answers]).reshape(test.labels.shape)
        unusable = ~np.isfinite(guesses)
        guesses = np.where(unusable, dataset.splits["train"].labels.mean(axis=0), guesses)
    if unusable.all():
        file.unlink()  # or a resumed study would not ask again
        raise ChatError(f"no answer of {client.endpoint.model} can be used: {answers[0][:80]!r}")
    metrics = measure(target, test.labels, guesses)
    return Baseline(
        task=dataset.name,
        method="llm",
        model=client.endpoint.model,
        settings={"answers": len(answers), "unusable": int(unusable.sum())},
        validation_score=None,
        test_metrics=metrics,
        test_score=overall(metrics),
        seconds=round(time.perf_counter() - started, 2),
    )


def prompts_for(dataset: Dataset) -> Iterator[str]:
    """Yield a prompt for each test row, or for each row and numeric target."""
    target, test = dataset.target, dataset.scored
    questions = [
        f"Which of these labels fits best: {', '.join(target.names)}? Answer with the label alone."
    ]
    if target.kind == "multilabel":
        questions = [
            f"Which of these labels apply: {', '.join(target.names)}? Answer with those labels "
            "alone, or with none."
        ]
    if target.kind == "regression":
        questions = [
            f"Rate the {name} from {known.min():g} to {known.max():g}. Answer with a number alone."
            for name, known in zip(target.names, dataset.splits["train"].labels.T, strict=True)
        ]
    for row, text in enumerate(test.texts):
        shown = f"Text: {text[:_MOST_CHARACTERS]}"
        if test.pairs:
            shown += f"\nSecond text: {test.pairs[row][:_MOST_CHARACTERS]}"
        yield from (f"{shown}\n\n{question}" for question in questions)


def class_in(answer: str, names: Sequence[str]) -> int:
    """Find the one class that an answer names."""
    found = _named_in(answer, names)
    return found[0] if len(found) == 1 else NO_CLASS


def _named_in(answer: str, names: Sequence[str]) -> list[int]:
    """List the classes that an answer names. In `not irony`, `irony` is not a second one."""
    if answer.strip() in names:
        return [names.index(answer.strip())]
    rest, found = _plain(answer), []
    for index, name in sorted(enumerate(map(_plain, names)), key=lambda item: -len(item[1])):
        # A sign or a decimal point would make a numeric name another number.
        rest, count = re.subn(rf"(?<![\w-])(?<!\d\.){re.escape(name)}(?!\w|\.\d)", "\0", rest)
        found += [index] * bool(count and name)
    return found


def number_in(answer: str) -> float:
    """Read an answer's first number, as in `4 out of 5`. Without one, return NaN."""
    found = _NUMBER.search(answer)
    return float(found[0]) if found else np.nan


def _plain(text: str) -> str:
    return " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", text.casefold()).split())


def _answers(
    prompts: list[str], client: ChatClient, file: Path, check_interruption: Callable[[], None]
) -> list[str]:
    known = _stored(file)
    missing = [prompt for prompt in dict.fromkeys(prompts) if _digest(prompt) not in known]
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as lines:
        for start in range(0, len(missing), _AT_ONCE):
            batch = missing[start : start + _AT_ONCE]
            asked = {prompt: in_background(partial(client.ask, prompt))[1] for prompt in batch}
            for prompt, future in asked.items():
                if future.exception() is None:
                    known[_digest(prompt)] = future.result()
                    line = {"prompt": _digest(prompt), "answer": future.result()}
                    print(json.dumps(line), file=lines, flush=True)
            for future in asked.values():
                future.result()  # raises, now that the others' answers are kept
            check_interruption()
    return [known[_digest(prompt)] for prompt in prompts]


def _stored(file: Path) -> dict[str, str]:
    if not file.exists():
        return {}
    whole = file.read_bytes().rpartition(b"\n")[0]
    with file.open("ab") as stream:
        stream.truncate(len(whole) + bool(whole))  # a kill may have cut the last line
    try:
        return {line["prompt"]: line["answer"] for line in map(json.loads, whole.splitlines())}
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{file} is damaged. Restore it, or delete it to ask again.") from error


def _digest(prompt: str) -> str:
    return hashlib.sha256(prompt.encode(errors="replace")).hexdigest()[:24]
