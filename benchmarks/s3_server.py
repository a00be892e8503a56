"""An S3 server on loopback, held to a speed, that lists the requests which it has served."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from moto.server import create_backend_app
from werkzeug.serving import make_server

# The last keeps AWS's SDK from asking a cloud metadata address for anything.
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class S3Server:
    def __init__(self, bytes_per_second: float) -> None:
        self.methods: list[str] = []
        self.bytes_received = 0
        self.uri = ""  # of its bucket, for a client that has `CREDENTIALS` in its environment
        self._moto, self._speed = create_backend_app("s3"), bytes_per_second
        self._line = threading.Lock()

    def __call__(self, request: dict[str, Any], respond: Any) -> Any:
        size = int(
            request.get("CONTENT_LENGTH") or request.get("HTTP_X_AMZ_DECODED_CONTENT_LENGTH") or 0
        )
        with self._line:  # all uploads share it
            self.methods.append(request["REQUEST_METHOD"])
            self.bytes_received += size
            time.sleep(size / self._speed)
        return self._moto(request, respond)


@contextmanager
def serving(bytes_per_second: float) -> Iterator[S3Server]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3Server(bytes_per_second)
    server = make_server("127.0.0.1", 0, s3, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        requests.put(f"http://127.0.0.1:{server.port}/bucket", timeout=60).raise_for_status()
        s3.uri = (
            f"s3://bucket/x?endpoint_override=127.0.0.1:{server.port}&scheme=http&region=us-east-1"
        )
        yield s3
    finally:
        server.shutdown()
