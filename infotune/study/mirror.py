"""Keep a copy of the study folder in its storage, from which another head can go on."""

import logging
import os
import re
import threading
import time
from pathlib import Path

from infotune.messages import user_log
from infotune.study.lease import Lease
from infotune.study.own_files import LEDGER, is_own, set_aside
from infotune.study.storage import Storage, StorageError

logger = logging.getLogger(__name__)

# Workers write these straight to the storage.
_OF_WORKERS = ("checkpoints/", "weights/")
_RECORDS = re.compile(
    r"(records|finalists|predictions|probabilities|analyses|superseded)/.*/(trial|seed)-[^/]*"
    r"|(predictions|probabilities)/.*/model-to-use\.\w+|(floors|outputs)/.*\.safetensors"
    r"|(floors|data)/.*\.jsonl?|backbone/.*"
)
_LOG = "infotune.log"
_SECONDS_BETWEEN_PASSES = 2
_SECONDS_BETWEEN_LOGS = 60


class Mirror:
    """Copies in the background, so that a slow or absent storage holds no trial up."""

    def __init__(self, folder: Path, storage: Storage, lease: Lease) -> None:
        self._folder, self._storage, self._lease = folder, storage, lease
        self._sent: dict[str, object] = dict.fromkeys(filter(_mirrored, storage.names()))
        self._obsolete: list[str] = []
        self._log_due = 0.0
        self._busy = threading.Lock()
        self._ended = threading.Event()

    def start(self) -> None:
        self.flush()
        threading.Thread(target=self._keep_up, daemon=True).start()

    def stop(self) -> None:
        self._ended.set()
        self._log_due = 0.0
        self.flush()

    def discard(self, name: str) -> None:
        """Delete a worker's file from the storage, once the record that replaces it is there."""
        self._obsolete.append(name)

    def flush(self) -> None:
        with self._busy:
            self._lease.check()
            obsolete, present = len(self._obsolete), _stamps(self._folder)
            # What a record points to goes before it, and the study's status last.
            for name in sorted(
                present, key=lambda n: (n == "study.json", n.startswith("records/"))
            ):
                if present[name] != self._sent.get(name) and self._is_due(name):
                    try:
                        self._storage.upload(self._folder / name, name)
                    except FileNotFoundError:
                        continue  # moved meanwhile, as the next pass will see
                    self._sent[name] = present[name]
            for name in self._sent.keys() - present.keys():
                if _is_record(name):
                    self._storage.delete(name)
                del self._sent[name]
            for _ in range(obsolete):
                self._storage.delete(self._obsolete[0])
                del self._obsolete[0]

    def _is_due(self, name: str) -> bool:
        if name != _LOG:
            return True
        if due := time.monotonic() >= self._log_due:
            self._log_due = time.monotonic() + _SECONDS_BETWEEN_LOGS
        return due

    def _keep_up(self) -> None:
        failing = False
        while not self._ended.wait(_SECONDS_BETWEEN_PASSES) and not self._lease.lost:
            try:
                self.flush()
            except (StorageError, OSError) as error:
                logger.exception("The storage failed")
                if not failing:
                    user_log.warning(f"{error}. It is tried again; {self._folder} has everything.")
                failing = True
            else:
                failing = False


def fetch_study(storage: Storage, folder: Path) -> None:
    """Replace `folder` with the storage's copy.

    `study.json` comes last, so a fetch that was cut off still counts as behind.
    """
    names = set(filter(_mirrored, storage.names()))
    present = _stamps(folder).keys()
    for name in filter(_is_record, present - names):
        (folder / name).unlink()
    for file in (folder / name for name in present & names if not _is_record(name)):
        if file.name not in (LEDGER, _LOG, "study.json") and not is_own(file):
            set_aside(file, folder)
    for file in folder.glob("weights/*/*/*.safetensors"):  # they may be those of replaced seeds
        file.unlink()
    for name in sorted(names, key=lambda name: name == "study.json"):
        storage.download(name, folder / name)


def _mirrored(name: str) -> bool:
    is_hidden = any(part[0] == "." and part != LEDGER for part in name.split("/"))
    return not name.startswith(_OF_WORKERS) and not is_hidden


def _is_record(name: str) -> bool:
    """Return whether infotune writes a file of this name for itself. No other is ever deleted."""
    return _RECORDS.fullmatch(name) is not None


def _stamps(folder: Path) -> dict[str, object]:
    stamps: dict[str, object] = {}
    # Unlike rglob, this bears a folder that is replaced meanwhile.
    for file in (Path(top, name) for top, _, names in os.walk(folder) for name in names):
        if _mirrored(name := file.relative_to(folder).as_posix()):
            try:
                facts = file.stat()
            except FileNotFoundError:
                continue  # as in `flush`
            stamps[name] = (facts.st_ino, facts.st_mtime_ns, facts.st_size)
    return stamps
