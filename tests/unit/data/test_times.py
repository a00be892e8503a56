"""With --time, time decides."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from infotune.data.builtin import load_task
from infotune.data.selection import load_tasks
from infotune.data.spec import DataSpec

DEMO = pd.DataFrame(load_task("demo").records())[["text", "label"]].sample(frac=1, random_state=0)
ROWS = DEMO.assign(id=range(320))
TIMES = pd.date_range("2001-01-01", periods=320, freq="761h")  # no two in a month
IN_ORDER = ["train"] * 208 + ["validation"] * 48 + ["test"] * 64


def splits_in_order(rows):
    return [row["split"] for row in sorted(rows, key=lambda row: int(row["id"]))]


@pytest.mark.parametrize(
    "written",
    [
        *("%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S+02:00", "%Y%m%d", "%s", "%s.5"),
        *("%d.%m.%Y %H:%M", "%-m/%-d/%Y %-H:%M", "%-m/%-d/%Y %-I:%M:%S %p", "%d%m%Y"),
        *("%-d %b %Y", "%B %-d, %Y", "%m.%Y", "%Y.%-m", "%m/%Y", "%b %Y"),
    ],
)
def test_the_latest_rows_are_tested_however_the_time_is_written(rows_of, written):
    times = [each.strftime(written) for each in TIMES.to_pydatetime()]
    ROWS.assign(at=times).sample(frac=1, random_state=1).to_csv("a.csv")
    assert splits_in_order(rows_of("--data=a.csv", "--time=at", "--id=id")) == IN_ORDER


@pytest.mark.parametrize(
    ("written", "said"),
    [("%d/%m/%Y", "may be '%d/%m/%Y' or '%m/%d/%Y'"), ("%y-%m-%d", "is no clear time")],
)
def test_an_open_order_needs_the_format(cli, rows_of, written, said):
    days = pd.date_range("2020-01-01", periods=900)
    ROWS.assign(at=days[days.day <= 12][:320].strftime(written)).to_csv("a.csv")
    flags = ["--data=a.csv", "--time=at", "--id=id"]
    err = cli("data", *flags, status=2)[1]
    assert said in err
    assert "--time-format" in err
    assert splits_in_order(rows_of(*flags, f"--time-format={written}")) == IN_ORDER
    assert "line 2: " in cli("data", *flags, "--time-format=%H:%M", status=2)[1]
    assert "no strftime format" in cli("data", *flags, "--time-format=DD/MM/YYYY", status=2)[1]


@pytest.mark.parametrize(
    ("written", "odd"), [("%m.%Y", "1.202"), ("%Y-%m-%d", "soon"), ("%s", "?")]
)
def test_one_odd_time_is_refused_with_its_line(cli, written, odd):
    times = [each.strftime(written) for each in TIMES.to_pydatetime()]
    ROWS.assign(at=[*times[:9], odd, *times[10:]]).to_csv("a.csv")
    assert f"line 11: '{odd}' in 'at'" in cli("data", "--data=a.csv", "--time=at", status=2)[1]


@pytest.mark.usefixtures("cli")
def test_neither_groups_nor_copies_nor_an_earlier_study_outweigh_the_time():
    rows = ROWS.assign(at=TIMES, user=np.arange(320) % 40)
    rows.loc[rows.id >= 310, "text"] = rows.text[:10].to_numpy()
    rows.to_csv("a.csv")
    [old] = load_tasks([DataSpec(data="a.csv")], []).values()
    spec = DataSpec(data="a.csv", time="at", group="user", id="id")
    [new] = load_tasks([spec], [], old=old).values()
    ids = {name: [*map(int, split.ids)] for name, split in new.splits.items()}
    assert [*ids.values()] == [[*range(*ends)] for ends in [(10, 208), (208, 256), (256, 320)]]


def test_a_class_that_came_late_counts_as_wrong(cli, one_layer, store):
    ROWS.assign(at=TIMES, label=[*ROWS.label[:-3], *["legal"] * 3]).to_csv("a.csv")
    flags = ["--model", one_layer.name, "--objective=ce", "--seeds=1", "--steps=20", "--out=s"]
    out, err = cli("train", "--data=a.csv", "--time=at", *flags)
    assert "count as wrong: 'legal'" in out + err
    assert "“legal” (F1 0.0, with 3 of its 3 test rows missed)" in Path(
        "s/report/report.md"
    ).read_text("utf-8")


def test_context_stays_within_a_file(cli, rows_of):
    Path("d").mkdir()
    for name, rows in {"train": ROWS[:200], "dev": ROWS[200:260], "test": ROWS[260:]}.items():
        rows.assign(chat=np.arange(len(rows)) // 4, at=range(len(rows))).to_csv(f"d/{name}.csv")
    flags = ["--data=d", "--group=chat", "--context=3", "--time=at"]
    test = [row for row in rows_of(*flags) if row["split"] == "test"]
    assert [row["text_pair"] for row in test[:2]] == ["before:", f"before:\n{test[0]['text']}"]
    assert "share a group" not in cli("data", *flags)[1]
