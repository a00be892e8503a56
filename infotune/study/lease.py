"""One driver at a time: a lock on the study's folder, and a lease on its storage."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.errors import StudyFailedError, UsageError
from infotune.messages import user_log
from infotune.study.storage import Storage, StorageError

LEASE_FILE = ".driver"
_SECONDS_BETWEEN_BEATS = 3
# A driver whose lease stays the same for this long is taken for dead. No clocks are compared.
_SECONDS_OF_SILENCE = 30


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder. The operating system lifts the lock however the process ends."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0.2)  # `has_driver` takes it for a moment
    except Timeout:
        raise _running(str(folder), "this machine") from None
    except OSError as error:
        raise UsageError(
            f"cannot write in {folder} ({error.strerror}). Check its permissions."
        ) from error
    try:
        yield
    finally:
        lock.release()


def has_driver(folder: Path) -> bool:
    """Return whether a process is changing the study, here or through a shared path."""
    with suppress(OSError):  # only a storage has a lease
        if time.time() - (folder / LEASE_FILE).stat().st_mtime < _SECONDS_OF_SILENCE:
            return True
    if os.name == "nt":  # where no driver runs
        return False
    import fcntl

    try:
        with (folder / ".lock").open("rb") as file:  # only read, since the folder may be read-only
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Lease:
    """A lock on the storage, renewed from a thread. Its holder has also locked `folder`."""

    def __init__(
        self,
        storage: Storage,
        folder: Path,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._storage, self._clock = storage, clock
        self._holder = {
            "host": socket.gethostname(),
            "folder": str(folder),
            "copy": _copy_id(folder),
        }
        self._token = uuid.uuid4().hex
        self._ended = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep, daemon=True)
        self.lost = False

    def __enter__(self) -> Self:
        if (earlier := self._read()) and earlier["holder"] != self._holder:
            host = earlier["holder"]["host"]
            user_log.info(
                f"waiting {_SECONDS_OF_SILENCE} s to see whether the driver on {host} still runs."
            )
            for _ in range(_SECONDS_OF_SILENCE):
                self._clock.sleep(1)
                if (now := self._read()) is None:
                    break
                if now != earlier:
                    raise _running(self._storage.uri, now["holder"]["host"])
        self._beat()
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._heartbeat.join(timeout=_SECONDS_OF_SILENCE)
        # If this fails, the next driver only has to wait.
        with suppress(StorageError):
            if self._is_ours():
                self._storage.delete(LEASE_FILE)

    def check(self) -> None:
        if self.lost:
            raise StudyFailedError(f"another driver has taken over {self._storage.uri}.")

    def _keep(self) -> None:
        while not self.lost and not self._clock.wait(self._ended, _SECONDS_BETWEEN_BEATS):
            with suppress(StorageError):  # the mirror warns of a storage that is down
                if self._is_ours():
                    self._beat()
                else:
                    self.lost = True

    def _is_ours(self) -> bool:
        lease = self._read()
        return lease is not None and lease["token"] == self._token

    def _beat(self) -> None:
        lease = {"holder": self._holder, "token": self._token, "time": time.time()}
        self._storage.write(LEASE_FILE, json.dumps(lease).encode())

    def _read(self) -> dict | None:
        try:
            return dict(json.loads(self._storage.read(LEASE_FILE) or b""))
        except ValueError:  # no living driver leaves half of one, since it writes them whole
            return None


def _copy_id(folder: Path) -> str:
    """Return an id that tells this folder from one at the same path on a host of the same name."""
    file = folder / ".copy"
    if not file.is_file():
        file.write_text(uuid.uuid4().hex)
    return file.read_text()


def _running(study: str, where: str) -> UsageError:
    return UsageError(f"{study} is still running on {where}. Stop that driver, or let it finish.")
