"""Calls a formula's library, and compares what it writes with the oracle."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

from draw_call import KINDS, POISON, Call
from formula import Formula
from intervals import Array

sys.path.append(str(Path(__file__).parent / "../../tools/forms"))
from generated_library import CallError, CTensor, Pipeline, describe, imagined_device

# Multiprocessors, and a block's kilobytes of shared memory.
DEVICES = {80: (108, 163), 86: (84, 99), 87: (16, 163), 89: (128, 99), 90: (132, 227), 100: (148, 227), 120: (170, 99)}


class Mismatch(Exception):
    pass


class Gpu:
    """The first GPU, through the driver, since many processes that start PyTorch take long."""

    def __init__(self) -> None:
        self._driver, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
        self._buffers: dict[str, tuple[int, int]] = {}
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, function: str, *arguments: object) -> None:
        if status := self._driver[function](*arguments):
            name = c_char_p()
            self._driver.cuGetErrorName(status, byref(name))
            raise OSError(f"{(name.value or b'').decode()} from {function}")

    def buffer(self, name: str, size: int) -> int:
        """Each is kept and only grows, since freeing waits for the GPU."""
        address, capacity = self._buffers.get(name, (0, 0))
        if capacity < size:
            if address:
                self.call("cuMemFree_v2", c_uint64(address))
            pointer, capacity = c_uint64(), max(size, 2**26)
            self.call("cuMemAlloc_v2", byref(pointer), c_size_t(capacity))
            address = pointer.value
            self._buffers[name] = address, capacity
        return address

    def upload(self, name: str, memory: Array) -> int:
        address = self.buffer(name, len(memory))
        self.call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(memory.ctypes.data), c_size_t(len(memory)))
        return address

    def poison(self, name: str, size: int) -> int:
        address = self.buffer(name, size)
        self.call("cuMemsetD8_v2", c_uint64(address), POISON, c_size_t(size))
        return address

    def download(self, address: int, memory: Array) -> None:
        self.call("cuMemcpyDtoH_v2", c_void_p(memory.ctypes.data), c_uint64(address), c_size_t(len(memory)))


def arguments_of(call: Call, inputs: int, outputs: int, on_device: bool) -> list[CTensor | int]:
    before, after = (
        [
            describe(address + each.offset, each.type_name, on_device, each.shape[::-1], each.strides[::-1])
            for each in arena.placements
        ]
        for address, arena in ((inputs, call.inputs), (outputs, call.outputs))
    )
    return [*before, *call.scalars, *after]


def for_each_variant(variants: list[str], run: Callable[[str | None], object], announce: Callable[[str], None]) -> int:
    """How many took the call. A forced one may refuse it, but the runtime's own choice may not."""
    count = 0
    for variant in (None, *variants):
        announce(variant or "unforced")
        try:
            run(variant)
            count += 1
        except CallError as error:
            if variant is None or not error.is_refusal:
                raise
    return count


@dataclass
class Checker:
    """`announce` is told each step beforehand, since a step may end the process."""

    f: Formula
    pipeline: Pipeline
    announce: Callable[[str], None]
    salt: int
    has_dense_rows: bool

    def draw(self, kind: str) -> Call:
        self.announce(f"{kind}, the oracle")
        return Call(self.f, kind, self.salt, self.has_dense_rows)

    def on_host(self) -> int:
        """The CPU variant runs, and each GPU variant is checked and planned by a dry run. Returns how many ran."""
        kinds = [kind for kind in KINDS if kind != "many_tiles"]
        for kind in kinds:
            self._on_host(self.draw(kind))
        return len(kinds)

    def _on_host(self, call: Call) -> None:
        outputs = call.outputs.poisoned()
        addresses = call.input_bytes.ctypes.data, outputs.ctypes.data
        self.announce(f"{call.description}, cpu")
        self.pipeline.run(arguments_of(call, *addresses, on_device=False))
        if fault := call.fault_in(outputs):
            raise Mismatch(fault)

        def plan(sm: int) -> None:
            arguments, device = arguments_of(call, *addresses, on_device=True), imagined_device(sm, *DEVICES[sm])
            for_each_variant(
                [name for name in variants if sm_of(name) == sm],
                lambda variant: self.pipeline.run(arguments, variant, dry_run=device),
                lambda variant: self.announce(f"{call.description}, {variant}, in a dry run for sm_{sm}"),
            )

        variants = list(self.pipeline.variants())
        for sm in sorted(set(map(sm_of, variants))):
            plan(sm)

    def on_device(self, gpu: Gpu) -> int:
        return sum(self._on_device(gpu, self.draw(kind)) for kind in KINDS)

    def _on_device(self, gpu: Gpu, call: Call) -> int:
        inputs, outputs = gpu.upload("inputs", call.input_bytes), call.outputs.poisoned()

        def run(variant: str | None) -> None:
            address = gpu.poison("outputs", len(outputs))
            # Scratch that a kernel reads before any writes it must not pass for zeros.
            workspace = gpu.poison("workspace", 2**25), 2**25
            chosen = self.pipeline.run(arguments_of(call, inputs, address, True), variant, workspace=workspace)
            self.announce(f"{call.description}, {chosen}")
            gpu.download(address, outputs)
            if fault := call.fault_in(outputs):
                raise Mismatch(fault)

        variants = list(self.pipeline.variants())
        return for_each_variant(variants, run, lambda variant: self.announce(f"{call.description}, {variant}"))


def sm_of(variant: str) -> int:
    return int(variant.partition(".")[0].removeprefix("sm_").rstrip("af"))
