"""Check that every node has the driver's versions, sound GPUs and access to the storage."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from infotune import gpu
from infotune.cluster.relay import on_node
from infotune.errors import UsageError, first_line
from infotune.study.storage import Storage, StorageError
from infotune.study.versions import differing, worker_versions

_SECONDS_TO_ANSWER = 300


def check_nodes(
    nodes: Sequence[dict[str, Any]], storage: Storage | None, wants_gpu: bool
) -> dict[str, gpu.Examined]:
    """Return what each node's GPUs are like, by the node's id."""
    examined = {}
    with probe(storage) as name:
        answers = {
            node["NodeID"]: on_node(
                node["NodeID"],
                _examine,
                worker_versions(),
                storage,
                name,
                int(wants_gpu and node["Resources"].get("GPU", 0)),
                alone=True,
            )
            for node in nodes
        }
        for node in nodes:
            try:
                answer = ray.get(answers[node["NodeID"]], timeout=_SECONDS_TO_ANSWER)
                fault, examined[node["NodeID"]] = answer.fault, answer
            except GetTimeoutError:
                fault = f"gave no answer in {_SECONDS_TO_ANSWER} s. Fix or remove it"
            except RayError as error:
                if not any(n["Alive"] and n["NodeID"] == node["NodeID"] for n in ray.nodes()):
                    continue  # pre-empted just now, so no trial will run there
                cause = error.cause if isinstance(error, RayTaskError) else error
                last = str(cause).strip().rpartition("\n")[2]
                fault = f"cannot run infotune ({last[:200]}). Install requirements.txt there"
            if fault:
                raise UsageError(f"the node {node['NodeManagerAddress']} {fault}.")
    return examined


@contextmanager
def probe(storage: Storage | None) -> Iterator[str]:
    """Write a temporary file to the storage for the nodes to find, and yield its name."""
    name = f".infotune-check-{uuid.uuid4().hex}"
    if storage is None:
        yield name
        return
    try:
        storage.write(name, b"written by the driver")
        try:
            yield name
        finally:
            storage.delete(name)
    except StorageError as error:
        raise UsageError(f"{error}. Check --storage and its credentials.") from error


def _examine(
    versions: dict[str, str], storage: Storage | None, name: str, gpus: int
) -> gpu.Examined:
    fault = _fault(versions, storage, name)
    return gpu.Examined(fault) if fault or not gpus else gpu.examine(gpus)


def _fault(versions: dict[str, str], storage: Storage | None, name: str) -> str:
    if difference := differing(versions, worker_versions()):
        return f"has {difference}. Install requirements.txt there"
    if storage is None:
        return ""
    try:
        if storage.read(name) is None:
            return f"does not share {storage.uri} with the driver. Mount it there, or use a bucket"
        own = f"{name}-{uuid.uuid4().hex}"
        storage.write(own, b"written by a node")
        storage.delete(own)
    except StorageError as error:
        return f"{first_line(error)}. Give the node permission to use the storage"
    return ""
