"""A place for files that every node can reach: a shared path, or an S3 or GCS URI."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from numpy.typing import NDArray

from infotune.errors import UsageError, first_line
from infotune.logins import Uri
from infotune.study.files import atomically, write_bytes

STORAGE_VARIABLE = "INFOTUNE_STORAGE"
_SCHEMES = ("s3", "gs", "gcs")
_BLOCK_BYTES = 16 * 2**20
_MOST_BYTES_UNSENT = 256 * 2**20
_SECONDS_OF_GCS_RETRIES = 10  # in place of 15 minutes; the callers retry too


class StorageError(Exception):
    """A read or a write failed. Its text names the place and the cause."""


@dataclass(frozen=True)
class Storage:
    """Reads and writes whole files, atomically. Their names are relative and use `/`."""

    uri: str

    @classmethod
    def parse(cls, given: str) -> Self:
        uri = Uri.parse(given)
        if uri is None or uri.scheme == "file":
            return cls(str(Path(given.removeprefix("file://")).expanduser().resolve()))
        if uri.scheme not in _SCHEMES or not uri.place.partition("/")[0]:
            raise UsageError("the storage must be a path, s3://BUCKET/PATH or gs://BUCKET/PATH.")
        if uri.secrets:
            raise UsageError(
                "the storage's URI holds a key, or an option that may be one, which the study "
                "would record. Put the key in each node's environment, as AWS_SECRET_ACCESS_KEY."
            )
        return cls(str(replace(uri, place=uri.place.rstrip("/"))))

    @classmethod
    def chosen(cls, flag: str | None) -> Self | None:
        """Return the storage that the flag names, or else INFOTUNE_STORAGE, or else None."""
        given = flag or os.environ.get(STORAGE_VARIABLE) or "none"
        return None if given == "none" else cls.parse(given)

    @property
    def path(self) -> Path | None:
        """The storage's folder, or None for a bucket."""
        return None if "://" in self.uri else Path(self.uri)

    @property
    def name(self) -> str:
        return self.path.name if self.path else unquote(urlsplit(self.uri).path.rpartition("/")[2])

    def under(self, name: str) -> "Storage":
        if self.path:
            return Storage(str(self.path / name))
        parts = urlsplit(self.uri)
        return Storage(parts._replace(path=f"{parts.path}/{quote(name, safe='/+')}").geturl())

    def write(self, name: str, content: bytes | Sequence[NDArray]) -> None:
        """Write a file, given whole or as arrays of bytes."""
        parts = [content] if isinstance(content, bytes) else content
        with self._at(name, "write") as (system, place):
            if self.path:
                write_bytes(Path(place), *parts)
                return
            with system.open_output_stream(place, compression=None) as stream:
                unsent = 0
                for part in parts:
                    if unsent > _MOST_BYTES_UNSENT:  # Arrow copies whatever waits to be sent
                        stream.flush()
                        unsent = 0
                    unsent += stream.write(part)

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        with (
            self._at(name, "read") as (system, place),
            suppress(FileNotFoundError, NotADirectoryError),
            system.open_input_file(place) as file,  # a stream would ask for 256 KiB at a time
        ):
            return bytes(file.read())
        return None

    def upload(self, file: Path, name: str) -> None:
        self.write(name, file.read_bytes())

    def download(self, name: str, file: Path) -> None:
        with (
            self._at(name, "download") as (system, place),
            system.open_input_file(place) as source,
            atomically(file) as draft,
            draft.open("wb") as sink,
        ):
            shutil.copyfileobj(source, sink, _BLOCK_BYTES)

    def delete(self, name: str) -> None:
        with self._at(name, "delete") as (system, place), suppress(FileNotFoundError):
            system.delete_file(place)

    def names(self, folder: str = "") -> list[str]:
        """List the files in `folder`, at any depth."""
        from pyarrow import fs

        with self._at(folder, "list") as (system, place):
            found = system.get_file_info(fs.FileSelector(place, True, recursive=True))
            top = len(_system_of(self.uri)[1]) + 1
            return sorted(file.path[top:] for file in found if file.is_file)

    @contextmanager
    def _at(self, name: str, action: str) -> Iterator[tuple[Any, str]]:
        try:
            system, top = _system_of(self.uri)
            yield system, f"{top}/{name}".rstrip("/")
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or first_line(error)
            raise StorageError(f"cannot {action} {self.under(name).uri}: {cause}") from error


@cache
def _system_of(uri: str) -> tuple[Any, str]:
    from pyarrow import fs

    parts = urlsplit(uri)
    if parts.scheme in ("gs", "gcs") and "retry_limit_seconds" not in parts.query:
        options = [parts.query, f"retry_limit_seconds={_SECONDS_OF_GCS_RETRIES}"]
        uri = parts._replace(query="&".join(filter(None, options))).geturl()
    system, top = fs.FileSystem.from_uri(uri) if "://" in uri else (fs.LocalFileSystem(), uri)
    return system, top.rstrip("/")
