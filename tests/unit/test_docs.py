"""The manual's commands for the papers' tables, and the costs that it gives them."""

import re
import runpy
import shlex
from string import Template

import pytest
from support import ROOT

from infotune.analyses import ANALYSES
from infotune.analyses.variants import Case, Retraining
from infotune.cli.parser import parse
from infotune.data.builtin import catalog, load_task
from infotune.data.names import papers_tasks
from infotune.request.training import seeds_for
from infotune.search.plan.search_space import plan_arms
from infotune.spaces.presets import load_preset

PAGE = (ROOT / "docs/reproduction.md").read_text("utf-8")
VARIABLES = dict(re.findall(r"^([A-Z]+)=(\S+)$", PAGE, re.MULTILINE))
ROWS = re.findall(r"^\|.*?\| (`infotune .*`) \| ([\d,]*\d)", PAGE, re.MULTILINE)


def parsed(cell):
    commands = re.findall("`infotune (.*?)`", Template(cell).substitute(VARIABLES))
    first, *_ = (parse(shlex.split(command)) for command in commands)
    return first


def arms_of(options):
    tasks = papers_tasks() if options.task == ["all"] else options.task
    kinds = {task: catalog()[task].target.kind for task in tasks}
    preset = load_preset(options.preset, has_gpu=True)
    preset = preset.model_copy(update={"model": [*options.model, preset.model][0]})
    return plan_arms(options, preset, kinds)


@pytest.mark.parametrize(("cell", "runs"), ROWS, ids=range(len(ROWS)))
def test_a_command_takes_the_runs_that_the_manual_says(cell, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options, count = parsed(cell), 0
    if options.subcommand in ("search", "train"):
        count = sum(arm.trials + seeds_for(1, options.seeds) for arm in arms_of(options))
    elif options.subcommand == "analyze":
        [study] = [parsed(other) for other, _ in ROWS if f"--out {options.study}`" in other]
        for arm in arms_of(study):
            if arm.objective in (options.objective or [arm.objective]):
                chosen = arm.fixed | {name: values[0] for name, values in arm.grid.items()}
                case = Case(load_task("demo"), arm, chosen, vary=dict(options.vary))
                variants = ANALYSES[options.analysis].variants(case)
                count += seeds_for(1, study.seeds) * sum(
                    isinstance(each, Retraining) for each in variants
                )
    assert f"{count:,}" == runs


def test_no_command_was_passed_over():
    assert len(ROWS) == PAGE.count("| `infotune ") > 10


def test_the_command_for_the_whole_table_keeps_to_the_papers_protocol():
    [command] = re.findall("^infotune train .* --out table$", PAGE, re.MULTILINE)
    options = parsed(f"`{command}`")
    arms = arms_of(options)
    assert f"which is {sum(arm.trials + seeds_for(1, options.seeds) for arm in arms)} runs" in PAGE
    assert not any(arm.departures for arm in arms)


def test_every_command_in_the_manual_parses():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages).replace("\\\n", "")
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    lines = [
        line for block in blocks for line in block.splitlines() if line.startswith("infotune ")
    ]
    assert len(lines) > 25
    for line in lines:
        line = line.replace("OBJECTIVE", "ce")
        words = shlex.split(Template(line).safe_substitute(VARIABLES), comments=True)
        assert parse(words[1 : words.index(">") if ">" in words else None]), line


def test_the_reference_is_what_the_code_says():
    reference = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert reference["text"]() == reference["PAGE"].read_text("utf-8"), "run `make docs`"


def test_the_results_are_those_of_the_summaries():
    table = runpy.run_path(str(ROOT / "benchmarks/table.py"))
    text = table["markdown"](table["summaries"]())
    assert text in table["PAGE"].read_text("utf-8"), "run `make docs`"
    for figure in re.findall(r"[+-]\d\.\d\d", text.splitlines()[0]):
        assert figure in (ROOT / "README.md").read_text("utf-8")


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"
