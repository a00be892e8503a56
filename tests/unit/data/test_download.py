import hashlib
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import ManualClock

from infotune.data import download
from infotune.data.download import Source, fetch
from infotune.errors import UsageError

CONTENT = b"text,label\n" * 5000
PATH = "data/rows.csv"
SOURCE = Source(repo="owner/repo", commit="abc", files={PATH: hashlib.sha256(CONTENT).hexdigest()})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write({"cut": CONTENT[:99], "corrupt": CONTENT.upper()}.get(fault, CONTENT))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Stands where GitHub does, and serves each of its `faults` once."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.faults = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(download, "GITHUB", server.url)
        monkeypatch.setattr("pooch.core.time", ManualClock())  # it sleeps before each retry
        monkeypatch.setenv("INFOTUNE_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("INFOTUNE_DATA_MIRROR", raising=False)
        yield server
        server.shutdown()


def test_the_pinned_commit_is_downloaded_once(server):
    assert fetch(SOURCE, PATH).read_bytes() == fetch(SOURCE, PATH).read_bytes() == CONTENT
    assert server.paths == ["/owner/repo/abc/data/rows.csv"]


def test_several_processes_may_start_at_once(server):
    server.faults = ["cut", 503]
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        files = list(pool.map(download._download, [SOURCE] * 4, [PATH] * 4, [server.url + "/"] * 4))
    assert [file.read_bytes() for file in files] == [CONTENT] * 4
    assert list(files[0].parent.iterdir()) == [files[0]]


def test_a_damaged_cache_is_replaced(server):
    fetch(SOURCE, PATH).write_bytes(b"damaged")
    assert fetch(SOURCE, PATH).read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["cut", "corrupt", 503])
def test_a_passing_fault_is_retried(server, fault):
    server.faults = [fault]
    assert fetch(SOURCE, PATH).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("cut", "broke off"), ("corrupt", "wrong SHA-256"), (404, "HTTP 404"), (503, "HTTP 503")],
)
def test_a_lasting_fault_is_named_and_leaves_no_file(server, tmp_path, fault, cause):
    server.faults = [fault] * 9
    with pytest.raises(UsageError, match=f"{cause}.*INFOTUNE_DATA_MIRROR"):
        fetch(SOURCE, PATH)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_mirror_may_be_a_url(server, monkeypatch):
    monkeypatch.setenv("INFOTUNE_DATA_MIRROR", f"{server.url}/mirror/")
    assert fetch(SOURCE, PATH).read_bytes() == CONTENT
    assert server.paths == ["/mirror/owner/repo/data/rows.csv"]


def test_a_mirror_folder_is_checked_too(server, monkeypatch, tmp_path):
    monkeypatch.setenv("INFOTUNE_DATA_MIRROR", str(tmp_path))
    with pytest.raises(UsageError, match="does not exist"):
        fetch(SOURCE, PATH)
    file = tmp_path / "owner/repo" / PATH
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT + b"\n")
    with pytest.raises(UsageError, match="wrong SHA-256"):
        fetch(SOURCE, PATH)
    file.write_bytes(CONTENT)
    assert fetch(SOURCE, PATH) == file
    assert server.paths == []
