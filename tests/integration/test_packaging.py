import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, run

LINKED = ["search", "trainables", "spaces", "cluster"]


@pytest.fixture(params=["links", "no links"])
def clone(request, tmp_path):
    """The sources as git checks them out, with or without support for symbolic links."""
    folder = tmp_path / "clone"
    for name in ["infotune", *LINKED]:
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=skip)
    for name in ["pyproject.toml", "README.md"]:
        shutil.copy(ROOT / name, folder)
    if request.param == "no links":
        for name in LINKED:
            (folder / "infotune" / name).unlink()
            (folder / "infotune" / name).write_text(f"../{name}")
    return folder


def test_the_wheel_holds_every_source_file_under_one_name(clone, tmp_path):
    expected = set()
    for top in ["infotune", *LINKED]:
        for file in (clone / top).rglob("*"):
            if file.suffix in (".py", ".yaml", ".csv", ".html", ".css", ".md", ".typed"):
                name = file.relative_to(clone).as_posix()
                expected.add(name if top == "infotune" else f"infotune/{name}")
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*build, "--wheel-dir", tmp_path, clone], check=True, capture_output=True)

    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.slow
def test_the_script_runs_the_code_of_its_own_clone(clone, tiny, tmp_path):
    presets = clone / "spaces/presets.yaml"
    presets.write_text(presets.read_text().replace("trials: 3\n", "trials: 7\n"))
    arguments = ["--task=demo", "--objective=spc", "--preset=smoke", "--model", tiny().name]
    script = [sys.executable, clone / "search/run.py"]
    assert "7 of 210" in run([*arguments, "--dry-run"], tmp_path, command=script).stdout
