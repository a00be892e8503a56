"""Fetch a benchmark's pinned files, from a mirror, the cache or GitHub."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import pooch
import requests

from infotune.config import Frozen
from infotune.errors import UsageError
from infotune.logins import public_form

MIRROR_VARIABLE = "INFOTUNE_DATA_MIRROR"
CACHE_VARIABLE = "INFOTUNE_CACHE"
GITHUB = "https://raw.githubusercontent.com"
RETRIES = 2
TIMEOUT_SECONDS = 30


class Source(Frozen):
    """Files of one commit of a GitHub repository."""

    repo: str
    commit: str
    files: dict[str, str]  # path: SHA-256


def fetch(source: Source, path: str) -> Path:
    """A local copy of the file, whose hash has just been checked."""
    mirror = os.environ.get(MIRROR_VARIABLE, "")
    if not mirror:
        return _download(source, path, f"{GITHUB}/{source.repo}/{source.commit}/")
    if mirror.startswith(("http://", "https://")):
        return _download(source, path, f"{mirror.rstrip('/')}/{source.repo}/")
    file = Path(mirror.removeprefix("file://")).expanduser() / source.repo / path
    if not file.is_file():
        raise UsageError(
            f"{file} does not exist. Point {MIRROR_VARIABLE} at a folder that holds "
            f"{source.repo}/{path}, or unset it to download the file."
        )
    if pooch.file_hash(str(file)) != source.files[path]:
        raise UsageError(
            f"{file} has the wrong SHA-256 hash, so it is not the published file. "
            f"Replace it with {GITHUB}/{source.repo}/{source.commit}/{path}"
        )
    return file


def _download(source: Source, path: str, base_url: str) -> Path:
    cache = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("infotune")).expanduser()
    folder = cache / "data" / source.repo / source.commit
    store = pooch.Pooch(folder, base_url, source.files, retry_if_failed=RETRIES)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    shown = public_form(base_url + path)
    cure = f"set {MIRROR_VARIABLE} to a folder or URL that holds {source.repo}/{path}"
    try:
        # pooch's own way of making the folder fails when two processes try at once.
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with patch.object(pooch.get_logger(), "disabled", True):
            return Path(store.fetch(path, downloader=downloader))
    except requests.RequestException as error:
        raise UsageError(
            f"could not download {shown} ({_cause(error)}). Try again, or {cure}."
        ) from error
    except ValueError as error:
        raise UsageError(
            f"{shown} has the wrong SHA-256 hash, so it is not the published file. "
            f"Try again, or {cure}."
        ) from error
    except OSError as error:
        raise UsageError(
            f"cannot write to the cache {cache} ({error.strerror}). "
            f"Set {CACHE_VARIABLE} to a folder with room."
        ) from error


def _cause(error: requests.RequestException) -> str:
    if error.response is not None:
        return f"HTTP {error.response.status_code}"
    if isinstance(error, requests.Timeout):
        return f"no answer in {TIMEOUT_SECONDS} s"
    if isinstance(error, requests.exceptions.SSLError):
        return "its TLS certificate was not accepted"
    if isinstance(error, requests.ConnectionError):
        return "no connection"
    return "the transfer broke off"
