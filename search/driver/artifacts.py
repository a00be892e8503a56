"""Lock a study, and keep its checkpoints and weights in its folder or its storage."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from infotune.clock import Clock
from infotune.study.folder import Study, best_weights_name, checkpoint_name, weights_name
from infotune.study.lease import Lease, locked
from infotune.study.mirror import Mirror
from infotune.study.runs import Run
from infotune.study.storage import Storage


@dataclass(frozen=True)
class StudyLock:
    """Held by the one process that may change a study."""

    storage: Storage | None
    lease: Lease | None

    def check(self) -> None:
        if self.lease:
            self.lease.check()


@contextmanager
def lock_study(folder: Path, storage: Storage | None, clock: Clock) -> Iterator[StudyLock]:
    with ExitStack() as stack:
        stack.enter_context(locked(folder))
        lease = None
        if storage:
            lease = stack.enter_context(Lease(storage, folder.resolve(), clock))
        for top in filter(None, [folder, storage.path if storage else None]):
            for draft in list(top.rglob(".*.partial")):  # of a driver that was killed
                shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)
        yield StudyLock(storage, lease)


class ArtifactStore:
    """Manages the files that workers write. They go to `storage`, by default the study's folder."""

    def __init__(self, study: Study, lock: StudyLock) -> None:
        self._study, self._mirror = study, None
        self.storage = lock.storage or Storage(str(study.path))
        if lock.lease and self.storage.path != study.path:
            self._mirror = Mirror(study.path, self.storage, lock.lease)

    def start(self) -> None:
        if self._mirror:
            self._mirror.start()
            self._hand_over()
        self._drop_needless_checkpoints()

    def stop(self) -> None:
        if self._mirror:
            self._mirror.stop()
        self._drop_needless_checkpoints()
        if (top := self.storage.path) and not self.storage.names("checkpoints"):
            shutil.rmtree(top / "checkpoints", ignore_errors=True)  # empty folders, if any

    def drop_checkpoint(self, run: Run) -> None:
        self._discard(checkpoint_name(run))

    def drop_best_weights(self, trial: Run) -> None:
        self._discard(best_weights_name(trial))

    def drop_weights(self, run: Run) -> None:
        self.storage.delete(weights_name(run))
        self._study.weights_file(run).unlink(missing_ok=True)

    def collect_weights(self) -> None:
        """Download the weights that workers wrote to the storage, so the folder stands alone."""
        for name in self.storage.names("weights"):
            if name.endswith(".safetensors") and not (self._study.path / name).exists():
                self.storage.download(name, self._study.path / name)

    def _discard(self, name: str) -> None:
        if self._mirror:
            self._mirror.discard(name)
        else:
            self.storage.delete(name)

    def _hand_over(self) -> None:
        """Move to the storage what workers wrote into the folder before the study had one."""
        for part in ("weights", "checkpoints"):
            stored = set(self.storage.names(part))
            for name in set(Storage(str(self._study.path)).names(part)) - stored:
                self.storage.upload(self._study.path / name, name)
        if (self._study.path / "checkpoints").exists():
            shutil.rmtree(self._study.path / "checkpoints")

    def _drop_needless_checkpoints(self) -> None:
        needed = {checkpoint_name(run) for run in self._study.all_runs() if not run.ended}
        for arm in self._study.plan.arms:
            needed.update(map(best_weights_name, self._study.unscored_best_trials(arm)))
        for name in set(self.storage.names("checkpoints")) - needed:
            self.storage.delete(name)
