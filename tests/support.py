"""Tiny models, and running the command line as a user would."""

import copy
import csv
import functools
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import psutil
import pytest
import torch
import transformers
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

import infotune
from infotune.api import tuning
from infotune.clock import Clock
from infotune.cluster.resources import Machine
from infotune.config import Target
from infotune.data.builtin import catalog, load_task
from infotune.data.dataset import Split
from infotune.data.stored_predictions import save_predictions
from infotune.models.description import Description, Member
from infotune.models.members import NATIVE
from infotune.predictor.folder import HEAD_FILE
from infotune.request.training import StudyRequest
from infotune.search.driver.start import run_study
from infotune.search.plan.planner import plan_without_time
from infotune.search.plan.search_space import plan_arms
from infotune.spaces.presets import load_preset
from infotune.study.folder import Study
from infotune.study.model_to_use import ModelToUse
from infotune.study.plan import Manifest, Plan, Resources, TaskRecord
from infotune.study.runs import Epoch, Run
from infotune.tracking.store import choose_store
from infotune.trainables.data import Examples, TrainingData, tokenize
from infotune.trainables.objectives import objective_type
from infotune.trainables.objectives.heads import native_layer
from infotune.trainables.training.states import with_frozen_states
from infotune.trainables.training.trainer import Trainer

ROOT = Path(__file__).parent.parent
FIXTURES = Path(__file__).parent / "fixtures"
CPU = torch.device("cpu")
INFOTUNE = [sys.executable, "-m", "infotune"]
WITHOUT_RAY = [sys.executable, "-c", "from infotune.cli import main; exit(main(in_process=True))"]
STAY_ON_LOOPBACK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LAPTOP = (Machine(cpus=2, gpus=0),)
KEYWORDS = ("order", "account", "card", "parcel")
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")


class ManualClock(Clock):
    """Time passes only when something sleeps."""

    def __init__(self):
        self.seconds = 0.0

    def now(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds


class FastClock(Clock):
    """For waits between threads: a minute passes in three seconds."""

    def sleep(self, seconds):
        super().sleep(seconds / 20)

    def wait(self, event, seconds):
        return super().wait(event, seconds / 20)


def save_tiny_model(folder, family, width=32, words=600, layers=3):
    """A random model whose vocabulary suits the demo task."""
    if "roberta" in family or family == "mpnet":
        tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
        vocabulary = {token: index for index, token in enumerate(tokens)}
        tokenizer = transformers.RobertaTokenizer(vocab=vocabulary, merges=[])
    else:
        text = " ".join(t for split in load_task("demo").splits.values() for t in split.texts)
        common = Counter(re.findall(r"\w+|\S", text.lower())).most_common(words)
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(word for word, _ in common)]
        tokenizer = transformers.BertTokenizer(vocab={t: i for i, t in enumerate(tokens)})
    if family in ("distilbert", "gpt2", "modernbert"):
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 4}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 2 * width
    if family == "modernbert":  # with a window that the tests' longer rows exceed
        sizes |= {"local_attention": 16, "global_attn_every_n_layers": 2}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokens),
        max_position_embeddings=130,
        initializer_range=0.1,
        pad_token_id=tokenizer.pad_token_id,
        **sizes,
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    for name, tensor in model.named_parameters():
        if name.endswith("bias"):  # they start at 0, which would hide a forgotten one
            torch.nn.init.normal_(tensor, std=0.05)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def untrained_model(
    folder, backbone, objective="ce", kind="classification", pairs=False, **changes
):
    """A model folder with a random head, a decision rule and a calibration."""
    torch.manual_seed(0)
    metrics = ("pearson",) if kind == "regression" else ("macro_f1",)
    target = Target(kind=kind, names=KEYWORDS, metrics=metrics)
    rule = {"offsets": (0.3, 0, -0.2, 0.1), "temperature": 0.5, "biases": (0, 0.4, 0, -0.1)}
    if kind == "regression":
        target, rule = target.scaled_to(np.array([[0, 5, 1, 1], [40, 6, 2, 3]])), {}
    maker, model = objective_type(objective, kind), copy.deepcopy(backbone.model)
    settings = maker.settings_type(**changes)
    head = maker(settings, model.config.hidden_size, target).head
    native = native_layer(model.config, settings)
    tensors = head.state_dict() | {NATIVE + n: t for n, t in native.state_dict().items()}
    # A norm's weights all start at 1, which would hide a forgotten one.
    norms = [tensor for name, tensor in model.state_dict().items() if "norm" in name.lower()]
    for tensor in [*tensors.values(), *norms]:
        tensor.add_(0.1 * torch.randn_like(tensor))
    model.save_pretrained(folder)
    backbone.tokenizer.save_pretrained(folder)
    save_file(tensors, folder / HEAD_FILE)
    about = {"backbone": "tiny", "task": "rows", "objective": objective, "seed": 0, **rule}
    about |= {"settings": settings.model_dump(), "columns": ("text", "text_pair")[: 1 + pairs]}
    member = Member(kind="network", head=objective, settings=about["settings"])
    about |= {"members": {"only": member}, "coefficients": {"only": 1}}
    (folder / "infotune.json").write_text(Description(target=target, **about).model_dump_json())
    return infotune.load_model(folder, device="cpu")  # as an export loads it


def exported_outputs(folder, texts, pairs=None, decided=False):
    """What an export gives, by the lines in its card: calibrated probabilities, or numbers.

    With `decided`, it is the logits, which hold the decision rule.
    """
    config = read_json(folder / "config.json")
    names = list(config["id2label"].values())
    if not (folder / "model.onnx").exists():
        how = {"trust_remote_code": True} if "auto_map" in config else {"truncation": True}
        classify = transformers.pipeline("text-classification", model=str(folder), **how)
        rows = [{"text": text} for text in texts]
        for row, pair in zip(rows, pairs or [], strict=False):
            row["text_pair"] = pair
        found = classify(rows, top_k=None, function_to_apply="none")
        logits = pd.DataFrame({e["label"]: e["score"] for e in row} for row in found)[names]
        if decided or config["problem_type"] == "regression":
            return logits
        logits = torch.tensor(logits.to_numpy() + config["calibration_offsets"])
        several = config["problem_type"] == "multi_label_classification"
        return pd.DataFrame(logits.sigmoid() if several else logits.softmax(1), columns=names)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    wanted = "logits" if decided or config["problem_type"] == "regression" else "probabilities"
    parts = []
    for rows in (slice(0, 1), slice(1, None)):
        inputs = tokenizer(texts[rows], pairs and pairs[rows], padding=True, return_tensors="np")
        parts.append(session.run([wanted], dict(inputs))[0])
    return pd.DataFrame(np.concatenate(parts), columns=names)


def without_dropout(module):
    for part in module.modules():
        if isinstance(part, torch.nn.Dropout):
            part.p = 0.0
    return module


def in_letters(number):
    """Texts that differ only in a number would count as copies."""
    return str(number).translate(str.maketrans("0123456789", "abcdefghij"))


def split_of(texts, pairs=None):
    return Split(list(texts), pairs, np.zeros(len(texts), int), np.arange(len(texts)))


@functools.cache
def demo_data(backbone, kind="classification"):
    """The demo task; for regression, with two numbers that follow from each text."""
    demo = load_task("demo")
    target, parts = demo.target, []
    for split in (demo.splits["train"], demo.splits["validation"]):
        labels = split.labels
        if kind == "regression":
            target = Target(kind=kind, names=("asks", "mine"), metrics=("pearson", "spearman"))
            labels = np.array([["?" in t, "my " in t.lower()] for t in split.texts], float)
        parts.append(Examples(tokenize(backbone.tokenizer, split, 128), labels))
    return TrainingData(target, *parts)


def keyword_rows():
    """A separable task: (text, class, split), where one word among fillers gives the class."""
    rng = np.random.default_rng(0)
    rows = []
    for number, split in enumerate(["train"] * 256 + ["validation"] * 64 + ["test"] * 64):
        words = list(rng.choice(["the", "my", "a", "to", "i", "is", "and"], rng.integers(3, 7)))
        words.insert(rng.integers(len(words)), KEYWORDS[number % 4])
        rows.append((" ".join(words), number % 4, split))
    return rows


@functools.cache
def keyword_data(backbone, kind="classification"):
    """`keyword_rows`; for regression, the two bits of the class are the targets."""
    target, parts = Target(kind="classification", names=KEYWORDS, metrics=("macro_f1",)), []
    for split in ("train", "validation"):
        texts, labels, _ = zip(*(row for row in keyword_rows() if row[2] == split), strict=True)
        labels = np.array(labels)
        if kind == "regression":
            target = Target(kind=kind, names=("high", "low"), metrics=("pearson",))
            labels = 2.0 * np.column_stack(divmod(labels, 2)) - 1
        parts.append(Examples(tokenize(backbone.tokenizer, split_of(texts), 128), labels))
    return TrainingData(target, *parts)


def cached(depth, data=demo_data):
    """For `trainer_for`: the rows with their states after so many layers."""
    return lambda backbone, kind: with_frozen_states(
        backbone.model, data(backbone, kind), depth, CPU
    )


def trainer_for(
    backbone, objective, kind="classification", seed=0, device=CPU, data=demo_data, **settings
):
    objective = objective_type(objective, kind)
    settings = objective.settings_type(**{"learning_rate": 0.01, "batch_size": 32, **settings})
    return Trainer(backbone.model, data(backbone, kind), objective, settings, seed, device)


def arms_of(task, kind="classification", preset="paper", model=None, **keywords):
    """The arms that a request with these keywords gets, with no data or model loaded."""
    preset = load_preset(preset, False)
    preset = preset.model_copy(update={"model": model or preset.model, "baselines": []})
    return plan_arms(StudyRequest.checked({"task": task, **keywords}), preset, {task: kind})


def prepared_for(nodes=LAPTOP, **keywords):
    """The plan that a request gets, with its data and its backbone, but with nothing timed."""
    task = {} if "data" in keywords else {"task": "demo"}
    return plan_without_time(StudyRequest.checked(task | {"objective": "ce"} | keywords), nodes)


def weights_of(trainer):
    return {name: t.clone() for name, t in trainer.weights.for_a_file(trainer.rule).items()}


def manifest_of(plan, name="study", **request):
    return Manifest(id=name, created="today", request=request, command="", versions={}, plan=plan)


def study_with(folder, scores, preset="paper", model="FacebookAI/roberta-base", fingerprint="rows"):
    """A study whose seeds have the given test scores, by task and objective. Nothing is trained."""
    targets = {task: catalog()[task].target for task in scores}
    arms = [
        arm
        for task, target in targets.items()
        for arm in arms_of(
            task, target.kind, preset, model, objective=list(scores[task]), search=False
        )
    ]
    facts = {
        "rows": {"train": 8, "validation": 2, "test": 2},
        "fingerprint": fingerprint,
        "credit": "",
    }
    plan = Plan(
        preset=preset,
        model=model,
        model_fingerprint=model,
        tasks={task: TaskRecord(target=target, **facts) for task, target in targets.items()},
        arms=arms,
        search_seed=0,
        seeds=range(max(len(values) for task in scores.values() for values in task.values())),
        keep="all",
        resources=Resources(concurrency=1, cpus_per_trial=1, gpus_per_trial=0, device="CPU"),
    )
    study = Study.create(folder, manifest_of(plan, folder.name, task=list(scores), search=False))
    blanks = {"losses": {}, "validation_loss": 0, "metrics": {}, "seconds": 1}
    for arm in arms:
        target = targets[arm.task]
        labels = np.arange(2) if target.kind == "classification" else np.eye(2, len(target.names))
        for seed, score in enumerate(scores[arm.task][arm.objective]):
            run = Run(
                task=arm.task,
                objective=arm.objective,
                stage="seed",
                number=seed,
                seed=seed,
                settings=arm.fixed,
                status="completed",
                epochs=[Epoch(number=1, score=50, best_epoch=1, **blanks)],
                test_metrics={target.metrics[0]: score},
                test_score=score,
            )
            study.save(run)
            save_predictions(study, run, np.arange(2), labels, labels)
    return study


def ship(study, key):
    """Record one of `study_with`'s seeds as the model to use."""
    run = study.runs[key]
    names = {"task", "objective", "seed", "test_score", "temperature", "calibration_error"}
    facts = {"members": [], "validation_score": 50, "exported": {run.objective: run.seed}}
    study.update(
        models_to_use={run.task: ModelToUse(key=key, **facts, **run.model_dump(include=names))}
    )


def overridden(arguments):
    """Let a test's own `--flag=value` replace that of the flags that it builds on."""
    words = [str(argument) for argument in arguments]
    flags = [w.partition("=")[0] if w.startswith("--") and "=" in w else None for w in words]
    repeatable = (None, "--set", "--vary")
    return [
        w for n, w in enumerate(words) if flags[n] in repeatable or flags[n] not in flags[n + 1 :]
    ]


def start(arguments, folder, command=INFOTUNE, **variables):
    """Every process that the command starts can later be found by `survivors(folder)`."""
    return subprocess.Popen(
        [*command, *overridden(arguments)],
        cwd=folder,
        env=os.environ | {"INFOTUNE_TEST_MARK": str(folder)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, seconds=600):
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(arguments, folder, status=0, **options):
    done = finish(start(arguments, folder, **options))
    assert done.returncode == status, done.stderr
    return done


def survivors(folder):
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("INFOTUNE_TEST_MARK") == str(folder)
    ]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(0.1)
    return result


@contextmanager
def signal_after_epochs(count, number):
    """This process gets the signal when it has trained that many epochs."""
    run_epoch, counter = Trainer.run_epoch, itertools.count(1)

    def counted(trainer):
        epoch = run_epoch(trainer)
        if next(counter) == count:
            signal.raise_signal(number)
        return epoch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", counted)
        yield


@contextmanager
def tune_without_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "run_study", functools.partial(run_study, in_process=True))
        yield


def compiled(folder, file):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", file]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Output written" in done.stdout
    return done.stdout


def history_of(study):
    """Each run's record, without its times and its machines."""
    unwanted = {"nodes": True, "epochs": {"__all__": {"seconds", "other_seconds", "ended_at"}}}
    unwanted["early_scores"] = {"__all__": {"seconds"}}
    return {key: run.model_dump(exclude=unwanted) for key, run in study.runs.items()}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def mlflow_runs(folder):
    """The client, the one parent run, and the children by their key."""
    from infotune.tracking.client import open_experiment

    client, experiment = open_experiment(choose_store(f"sqlite:///{folder}/runs/mlflow.db"))
    runs = client.search_runs([experiment])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = {run.data.tags["run"]: run for run in runs if run is not parent}
    assert len(children) == len(runs) - 1
    return client, parent, children
