"""Open an existing study for writing, from its folder or its storage."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from infotune.clock import Clock
from infotune.cluster.connection import persistent_path
from infotune.errors import UsageError
from infotune.messages import user_log
from infotune.request.training import Reopening
from infotune.search.driver.artifacts import StudyLock, lock_study
from infotune.study.damage import DamagedFileError
from infotune.study.folder import Study, check_unused, read_manifest
from infotune.study.mirror import fetch_study
from infotune.study.moved import after_move
from infotune.study.plan import Manifest, Resume, now
from infotune.study.storage import Storage, StorageError
from infotune.study.versions import recorded_versions
from infotune.tracking.store import RUNS_FOLDER, Store


def reopen(request: Reopening, stack: ExitStack, clock: Clock) -> tuple[Study, StudyLock]:
    """Lock and open the study, after fetching any newer copy. The lock lasts as long as `stack`.

    The caller must deal with `Study.damaged`.
    """
    with storage_errors_explained():
        folder, storage = _locate(request)
        lock = stack.enter_context(lock_study(folder, storage, clock))
        if storage and _is_ahead(storage, folder):
            user_log.info(f"fetching the study from {storage.uri}.")
            fetch_study(storage, folder)
    return Study.open(folder, skip_damaged=True), lock


@contextmanager
def storage_errors_explained() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise UsageError(f"{error}. Check its credentials, or pass --storage none.") from error


def note_driver(
    study: Study,
    command: str,
    store: Store,
    storage: Storage | None,
    trials: int | None = None,
    seeds: int | None = None,
    searches: int | None = None,
    **changes: Any,
) -> None:
    """Record this command in the manifest, which lets other copies see that they are behind."""
    resume = Resume(
        command=command,
        created=now(),
        versions=recorded_versions(),
        trials=trials,
        seeds=seeds,
        searches=searches,
    )
    study.update(
        resumes=[*study.manifest.resumes, resume],
        tracking_uri=str(store),
        experiment=store.experiment,
        storage=storage.uri if storage else None,
        **changes,
    )


def _locate(request: Reopening) -> tuple[Path, Storage | None]:
    """Find the study's folder on this machine, and its storage."""
    given, shared = request.study, Storage.chosen(request.storage)
    stored = "://" in given or request.out is not None
    place = Storage.parse(given if "://" in given else str(persistent_path(Path(given))))
    if shared and place.path and not place.path.exists():  # a study's name, as on a new head
        place, stored = shared.under(place.name), True
    if (content := place.read("study.json")) is None:
        studies = _studies_in(place)
        cure = f"Name one of its studies: {', '.join(studies[-5:])}" if studies else ""
        raise UsageError(
            f"{place.uri} has no study.json. {cure or 'Name a folder that infotune wrote'}."
        )
    if place.path and not stored:
        recorded = Study.open_manifest(place.path).storage
        if request.storage:
            return place.path, shared.under(place.name) if shared else None
        if recorded and "://" not in recorded:
            recorded = str(after_move(Path(recorded), place.path, least_parts=2))
        return place.path, Storage(recorded) if recorded else None
    folder = persistent_path(request.out or RUNS_FOLDER / place.name)
    if (folder / "study.json").is_file():
        if Study.open_manifest(folder).id != _manifest_in(place, content).id:
            check_unused(folder)
    elif not (folder / ".copy").is_file():  # else an earlier fetch broke off
        check_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot create {folder} ({error.strerror}). Give --out another."
        ) from error
    return folder, place


def _studies_in(place: Storage) -> list[str]:
    if place.path:  # which may be a home folder, and too large to list
        return sorted(file.parent.name for file in place.path.glob("*/study.json"))
    paths = (name.split("/") for name in place.names())
    return [parts[0] for parts in paths if parts[1:] == ["study.json"]]


def _is_ahead(storage: Storage, folder: Path) -> bool:
    """Return whether the storage has a newer copy of the study than `folder` has."""
    if not (folder / "study.json").is_file():
        return True
    if (content := storage.read("study.json")) is None:
        return False
    ours, theirs = Study.open_manifest(folder), _manifest_in(storage, content)
    if theirs.id != ours.id:
        raise UsageError(f"{storage.uri} holds another study. Give --storage another place.")
    return theirs.resumes != ours.resumes[: len(theirs.resumes)]


def _manifest_in(storage: Storage, content: bytes) -> Manifest:
    file = storage.under("study.json").uri
    try:
        return read_manifest(content, Path(file))
    except DamagedFileError as error:
        raise UsageError(f"{file} is damaged. Restore it from a copy.") from error
