"""Files and folders that are replaced as a whole."""

from pathlib import Path

import pytest

from infotune.study.files import atomically


def test_the_old_folder_stays_if_the_new_one_cannot_take_its_place(tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    (folder / "weights").write_text("old")
    replace = Path.replace

    def refusing_the_draft(source, target):
        if (source / "weights").read_text() == "new":
            raise OSError("the disk is away")
        return replace(source, target)

    def write():
        with atomically(folder) as draft:
            draft.mkdir()
            (draft / "weights").write_text("new")

    monkeypatch.setattr(Path, "replace", refusing_the_draft)
    with pytest.raises(OSError, match="the disk is away"):
        write()
    assert [(file.name, file.read_text()) for file in tmp_path.glob("*/*")] == [("weights", "old")]
