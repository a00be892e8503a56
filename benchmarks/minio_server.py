"""MinIO, an S3 server, on loopback behind a relay that holds uploads to a speed."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# The last keeps AWS's SDK from asking a cloud metadata address for anything.
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "benchmark",
    "AWS_SECRET_ACCESS_KEY": "benchmark",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_MINIO = {"MINIO_ROOT_USER": "benchmark", "MINIO_ROOT_PASSWORD": "benchmark"}
_MINIO |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
_BLOCK_BYTES = 2**20


class Relay(socketserver.ThreadingTCPServer):
    """All connections share `bytes_per_second`."""

    daemon_threads = True

    def __init__(self, port: int, bytes_per_second: float) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._port, self._speed = port, bytes_per_second
        self._line, self._free_at = threading.Lock(), 0.0
        self.bytes_received = 0
        address = f"127.0.0.1:{self.server_address[1]}"
        self.uri = f"s3://bucket/x?endpoint_override={address}&scheme=http&region=us-east-1"

    def finish_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        _use_spare_time()
        with socket.create_connection(("127.0.0.1", self._port)) as server:
            threading.Thread(target=self._pass, args=(server, request, False), daemon=True).start()
            self._pass(request, server, True)

    def _pass(self, source: socket.socket, sink: socket.socket, is_upload: bool) -> None:
        with suppress(OSError):  # either side may hang up
            while block := source.recv(_BLOCK_BYTES):
                if is_upload:
                    self._wait_for_the_line(len(block))
                sink.sendall(block)
            sink.shutdown(socket.SHUT_WR)

    def _wait_for_the_line(self, size: int) -> None:
        with self._line:
            self.bytes_received += size
            self._free_at = until = max(self._free_at, time.monotonic()) + size / self._speed
        time.sleep(max(0, until - time.monotonic()))


def _use_spare_time() -> None:
    """Give way to training, since a real bucket takes none of a worker's CPU."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


@contextmanager
def serving(folder: Path, bytes_per_second: float) -> Iterator[Relay]:
    if not shutil.which("minio"):
        sys.exit("this needs `minio` on PATH. conda-forge has it as minio-server.")
    (folder / "bucket").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["minio", "server", "--quiet", f"--address=127.0.0.1:{port}", str(folder)]
    with (
        subprocess.Popen(command, env=os.environ | _MINIO, preexec_fn=_use_spare_time) as minio,
        Relay(port, bytes_per_second) as relay,
    ):
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay  # MinIO starts sooner than a study does
        finally:
            relay.shutdown()
            minio.terminate()
