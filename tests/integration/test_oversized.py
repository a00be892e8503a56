"""Small files that unpack to a great size are read or refused within 2 GB of memory."""

import gzip
import sys

import openpyxl
import pyarrow as pa
import pytest
from openpyxl.styles import PatternFill
from pyarrow import parquet
from support import run

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
from infotune.cli import main
for arguments in sys.argv[1:]:
    print("status", main(arguments.split()))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_each_is_read_or_refused(tmp_path):
    texts = pa.DictionaryArray.from_arrays([0] * 7000, ["x" * 900_000])
    table = pa.table({"text": texts, "label": [0, 1] * 3500})
    parquet.write_table(table, tmp_path / "a.parquet", store_schema=False, compression="zstd")
    (tmp_path / "a.csv.gz").write_bytes(
        gzip.compress(b"text,label\n") + gzip.compress(b"a,b\n" * 2**22) * 48
    )
    (tmp_path / "deep.yaml").write_text("data: " + "[" * 3000 + "]" * 3000)
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    (tmp_path / "aliases.yaml").write_text("\n".join(["l0: &l0 x", *levels, "data: *l11"]))
    book = openpyxl.Workbook()
    for row in [("text", "label"), *((f"row {n}", n % 2) for n in range(10_000))]:
        book.active.append(row)
    for cell in ("XFD1", "XFD1048576"):
        book.active[cell].fill = PatternFill("solid", "FFFF00")
    book.save(tmp_path / "a.xlsx")
    commands = [f"data --data=a.{suffix}" for suffix in ("xlsx", "parquet", "csv.gz")]
    commands += ["data --task=deep.yaml", "data --task=aliases.yaml"]

    done = run(commands, tmp_path, command=[sys.executable, "-c", CAPPED])

    assert [line[7:] for line in done.stdout.splitlines() if "status" in line] == list("02222")
    assert "limit of 1,000,000,000 characters" in done.stderr
    assert "limit of 4,000,000 rows" in done.stderr
    assert "Traceback" not in done.stderr
