"""A GPU that is simulated with real values.

Every tensor stays on the CPU, and the storages that would be on the GPU are marked. It cannot check
CUDA's kernels, their speed, or which operations CUDA's autocast lowers.
"""

import threading
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import torch.utils._device
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from infotune import gpu
from infotune.trainables.training import timing
from infotune.trainables.training.trainer import Trainer
from infotune.trainables.worker.worker import Worker

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_FACTORIES = (
    "arange as_tensor empty eye full linspace ones rand randint randn randperm tensor zeros"
)
_FACTORIES = [*_FACTORIES.split(), "empty_like", "full_like", "ones_like", "zeros_like"]
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")  # take indices from the CPU
_WAIT_FOR_VALUES = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2")
_LARGE = 100_000  # numbers


class MixedDevicesError(AssertionError):
    pass


class ReadBackError(AssertionError):
    pass


def _address(tensor):
    return tensor.untyped_storage()._cdata


def _tensors(*trees):
    return [each for each in tree_leaves(trees) if isinstance(each, Tensor)]


def _is_cuda(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


class SimulatedGpu:
    """Use it as a context manager. Each `Worker` counts as a process, with its own bytes and cap.

    A `hollow` one leaves large results at zero, in memory that is never touched, so that real
    models' shapes cost little.
    """

    def __init__(self, memory=24e9, name="NVIDIA A10G", hollow=False):
        self.memory, self.name, self.hollow = memory, name, hollow
        self.process = None
        self.used, self.peak, self.caps = Counter(), Counter(), {}
        self.steps = 0
        self.allows_reads = False
        self._on_gpu, self._anywhere = set(), set()
        self._thread = threading.local()

    def has(self, tensor):
        return not tensor.is_meta and _address(tensor) in self._on_gpu

    def place(self, tensor):
        storage, process = tensor.untyped_storage(), self.process
        address, size = storage._cdata, -(-storage.nbytes() // 512) * 512
        if address in self._on_gpu:
            return tensor
        if self.used[process] + size > self.caps.get(process, self.memory):
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
        self._on_gpu.add(address)
        self.used[process] += size
        self.peak[process] = max(self.peak[process], self.used[process])
        weakref.finalize(storage, self._free, address, process, size)
        return tensor

    def _free(self, address, process, size):
        self._on_gpu.discard(address)
        self.used[process] -= size

    def _read(self, what):
        if getattr(self._thread, "in_step", False) and not self.allows_reads:
            raise ReadBackError(f"`{what}` waits for a value of the GPU within a step")

    def dispatch(self, function, args, kwargs):
        name, inputs = function.overloadpacket.__name__, _tensors(args, kwargs)
        on_gpu = [each for each in inputs if self.has(each)]
        checked = inputs[:1] + inputs[-1:] * ("put" in name) if name in _INDEXING else inputs
        stray = [
            t for t in checked if t.ndim and not self.has(t) and _address(t) not in self._anywhere
        ]
        if getattr(self._thread, "makes", None):
            return self._computed(function, args, kwargs, inputs)
        if on_gpu and stray and name != "copy_":
            raise MixedDevicesError(f"`{name}` gets tensors on the GPU and on the CPU")
        by_mask = name in _INDEXING and any(t.dtype == torch.bool for t in on_gpu[1:])
        to_host = name == "copy_" and stray and stray[0] is inputs[0]
        if on_gpu and (name in _WAIT_FOR_VALUES or by_mask or to_host):
            self._read(name)
        result = self._computed(function, args, kwargs, inputs)
        known = set(map(_address, inputs))
        for tensor in _tensors(result):
            if (address := _address(tensor)) in known or tensor.is_meta:
                continue
            if on_gpu:
                self.place(tensor)
            elif known <= self._anywhere:  # made in C++, which would name its inputs' device
                self._anywhere.add(address)
                weakref.finalize(tensor.untyped_storage(), self._anywhere.discard, address)
        return result

    def _computed(self, function, args, kwargs, inputs):
        name = function.overloadpacket.__name__
        is_large = self.hollow and any(t.is_floating_point() and t.numel() > _LARGE for t in inputs)
        if not is_large or function.is_view or name in ("_unsafe_view", "set_"):
            return function(*args, **kwargs)
        if function._schema.is_mutable:
            return args[0] if function._schema.returns else None

        def zeros(like):
            content = torch.from_numpy(np.zeros(like.untyped_storage().nbytes() + 8, np.uint8))
            empty = torch.empty(0, dtype=like.dtype)
            return empty.set_(content.untyped_storage(), 0, like.shape, like.stride())

        with self._making():
            args, kwargs = tree_map_only(Tensor, lambda t: self._to(t, "meta"), (args, kwargs))
            kwargs |= {"device": torch.device("meta")} if "device" in kwargs else {}
            return tree_map_only(Tensor, zeros, function(*args, **kwargs))

    @contextmanager
    def _making(self):
        before, self._thread.makes = getattr(self._thread, "makes", None), True
        try:
            yield
        finally:
            self._thread.makes = before

    def _factory(self, make):
        def made(*args, device=None, pin_memory=False, **options):
            like = args[0] if args and isinstance(args[0], Tensor) else None
            if like is not None and make.__name__ == "as_tensor":
                return like.to(device or like.device, options.get("dtype"))
            if device is None and like is not None and make.__name__.endswith("_like"):
                device = like.device
            with self._making():
                tensor = make(*args, device=CPU if _is_cuda(device) else device, **options)
                if _is_cuda(device) and make.__name__ == "as_tensor":
                    tensor = tensor.clone()
            return self.place(tensor) if _is_cuda(device) else tensor

        return made

    def _moved(self, tensor, *args, copy=False, **options):
        if args and isinstance(args[0], Tensor):
            args = (args[0].device, args[0].dtype)
        device, kind, *_ = torch._C._nn._parse_to(*args, **options)
        if device is None or device.type == "meta" or _is_cuda(device) == self.has(tensor):
            place = device if device and device.type == "meta" else None
            return self._to(tensor, device=place, dtype=kind, copy=copy)
        if self.has(tensor):
            self._read("to")
        with self._making():
            moved = self._to(tensor, dtype=kind or tensor.dtype, copy=True)
        return self.place(moved) if _is_cuda(device) else moved

    def __enter__(self):
        torch.utils._device._device_constructors()  # which remembers the first that it sees
        self._to, self._stack = Tensor.to, ExitStack()
        for owner, name, value in [*self._of_tensors(), *self._of_cuda(), *self._of_infotune()]:
            self._stack.enter_context(patch.object(owner, name, value))
        self._stack.enter_context(_Mode(self))
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _of_tensors(self):
        real = torch._C.TensorBase
        group, autocast = torch._C._group_tensors_by_device_and_dtype, torch.autocast.__init__
        attend, run_thread = functional.scaled_dot_product_attention, threading.Thread.run

        def numpy(tensor, **options):
            if self.has(tensor):
                raise MixedDevicesError("a tensor on the GPU cannot become an array")
            with torch.utils._python_dispatch._disable_current_modes():
                return real.numpy(tensor, **options)

        def tolist(tensor):
            if self.has(tensor):
                self._read("tolist")
            with torch.utils._python_dispatch._disable_current_modes():
                return real.tolist(tensor)

        def grouped(lists, with_indices):
            found = group(lists, with_indices).items()
            return {(parts[0][0][0].device, kind): parts for (_, kind), parts in found}

        def on_the_cpu(context, device_type, *args, **options):
            autocast(context, device_type.replace("cuda", "cpu"), *args, **options)

        def with_the_mode(thread):
            with _Mode(self) if thread.name.startswith("ThreadPool") else ExitStack():
                run_thread(thread)

        yield from ((torch, name, self._factory(getattr(torch, name))) for name in _FACTORIES)
        yield Tensor, "device", property(lambda t: CUDA if self.has(t) else real.device.__get__(t))
        yield Tensor, "is_cpu", property(lambda t: t.device == CPU)
        yield Tensor, "is_cuda", property(lambda t: self.has(t))
        yield Tensor, "to", lambda *args, **options: self._moved(*args, **options)
        yield Tensor, "cpu", lambda tensor: tensor.to("cpu")
        yield Tensor, "pin_memory", lambda tensor: tensor
        yield Tensor, "numpy", numpy
        yield Tensor, "tolist", tolist
        yield torch._C, "_group_tensors_by_device_and_dtype", grouped
        yield torch.autocast, "__init__", on_the_cpu
        yield threading.Thread, "run", with_the_mode
        # These keep what CUDA's kernels keep: a mask of bytes, and no attention weights.
        yield torch, "dropout", lambda values, rate, on: torch.native_dropout(values, rate, on)[0]
        yield (
            functional,
            "scaled_dot_product_attention",
            lambda q, k, v, attn_mask=None, dropout_p=0, **more: attend(q, k, v, attn_mask, **more),
        )

    def _of_cuda(self):
        def reset():
            self.peak[self.process] = self.used[self.process]

        answers = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "get_device_name": lambda index=0: self.name,
            "get_device_properties": lambda index: SimpleNamespace(total_memory=self.memory),
            "mem_get_info": lambda index: (self.memory - gpu.CONTEXT_BYTES, self.memory),
            "is_bf16_supported": lambda including_emulation=True: True,
            "is_current_stream_capturing": lambda: False,
            "synchronize": lambda: None,
            "reset_peak_memory_stats": reset,
            "max_memory_allocated": lambda: self.peak[self.process],
            "set_per_process_memory_fraction": lambda share: self.caps.update(
                {self.process: share * self.memory}
            ),
        }
        return [(torch.cuda, name, answer) for name, answer in answers.items()]

    def _of_infotune(self):
        train, work = Trainer.step, Worker.step

        def step(trainer, batch):
            self._thread.in_step, self.steps = True, self.steps + (trainer.device.type == "cuda")
            try:
                return train(trainer, batch)
            finally:
                self._thread.in_step = False

        def as_a_process(worker):
            self.process = vars(worker).setdefault("process", object())
            try:
                return work(worker)
            finally:
                self.process = None

        yield Trainer, "step", step
        yield Worker, "step", as_a_process
        yield timing, "busy_seconds", lambda work: 0
        yield gpu, "examine_from_outside", gpu.examine


class _Mode(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return self._device.dispatch(function, args, kwargs or {})
