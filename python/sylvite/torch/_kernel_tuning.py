"""Tunes one call of a saved kernel: each of its launches in turn, with the others at their best so far."""

import math
import os
import statistics
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sylvite.torch._checks import checked_path
from sylvite.torch._invariance import batch_invariant
from sylvite.torch._operators import kernels
from sylvite.torch._tuning import load_tuning

_LEAST_GAIN = 1.01  # Less than this is noise.
_CANDIDATES, _CALLS, _ROUNDS = 48, 16, 5
# Variants add in different orders, so they differ by a rounding or two, and FP8 has three bits.
_TOLERANCE = 1 / 32


def tune_kernel(
    kernel: Callable[..., Any],
    number: int,
    survey: Callable[..., str],
    inputs: tuple[Any, ...],
    out: Any,
    table: str | os.PathLike[str],
) -> str:
    if not isinstance(table, (str, os.PathLike)):
        raise TypeError(f"table is a {type(table).__name__}, but must be the path of a tuning table")
    path = checked_path("table", table)
    entries: dict[str, str] = {}
    report = []
    try:
        with torch.no_grad(), batch_invariant(False):
            kernels.try_tuning(number, _table_text(entries))
            trial = _Trial(kernel, inputs, out)
            kernels.merge_tuning(path, _table_text(entries))  # It fails now, if it ever will.

            def measure(key: str, variant: str) -> "torch.cuda.CUDAGraph | None":
                kernels.try_tuning(number, _table_text(entries | {key: f"{variant} 0 0"}))
                return trial.capture()

            for line in survey(number, *inputs, False, trial.outputs).splitlines():
                gpu, site, problem, default, *others = line.split()
                key = f"{gpu} {site} {problem}"
                with torch.cuda.device(trial.outputs[0].device):
                    graphs = {variant: measure(key, variant) for variant in _shortlist(default, others)}
                    times = _microseconds({variant: graph for variant, graph in graphs.items() if graph is not None})
                if default not in times:
                    raise RuntimeError("the call gives other results each time, so its variants can't be checked")
                best = min(times, key=lambda variant: times[variant] * (1 if variant == default else _LEAST_GAIN))
                entries[key] = f"{best} {times[best]:.2f} {times[default]:.2f}"
                report.append(
                    f"{site} {problem}: {times[best]:.2f} us (the default: {times[default]:.2f}) "
                    f"with {best}, of {len(times)}"
                )
                report += [
                    f"    passed over {variant}, whose result differs" for variant in graphs if variant not in times
                ]
    finally:
        kernels.try_tuning(number, None)
    kernels.merge_tuning(path, _table_text(entries))
    load_tuning(table)
    return "\n".join(report) or "No launch of this call has a choice that a table can hold."


def _table_text(entries: dict[str, str]) -> str:
    return "".join(["sylvite-tuning 1\n", *(f"{key} {entry}\n" for key, entry in entries.items()), "end\n"])


def _shortlist(default: str, others: list[str]) -> list[str]:
    """Half are the cost model's best, which come first, and the rest are spread over the kernels."""
    seen: Counter[str] = Counter()
    ranks = {}
    for place, variant in enumerate(other for other in others if other != default):
        seen[kernel := variant.partition("/")[0]] += 1
        ranks[variant] = 0 if place < _CANDIDATES // 2 else seen[kernel]
    return [default, *sorted(ranks, key=ranks.__getitem__)][:_CANDIDATES]


def _twin(value: Any) -> Any:
    """A copy with the same strides and alignment, on which the choice of a variant depends."""
    if not isinstance(value, Tensor) or value.numel() == 0:
        return value
    start = value.storage_offset() % 256
    span = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    memory = value.as_strided([start + span], [1], value.storage_offset() - start).clone()
    return memory.as_strided(value.shape, value.stride(), start)


class _Trial:
    """A call, on enough copies of its tensors that L2 can't hold them all. The caller's own are never written."""

    def __init__(self, kernel: Callable[..., Any], inputs: tuple[Any, ...], out: Any) -> None:
        self._kernel = kernel
        given = [] if out is None else list(out) if isinstance(out, (tuple, list)) else [out]
        results = kernel(*inputs) if out is None else self._call(inputs, [_twin(each) for each in given])
        self.outputs: list[Tensor] = list(results) if isinstance(results, tuple) else [results]
        if not self.outputs[0].is_cuda:
            raise ValueError(f"the call is on {self.outputs[0].device}, but only one on a CUDA device can be tuned")
        self._expected = [each.float().clone() for each in self.outputs]
        size = sum(each.nbytes for each in (*inputs, *self.outputs) if isinstance(each, Tensor))
        cache = torch.cuda.get_device_properties(self.outputs[0].device).L2_cache_size
        copies = min(math.ceil(2 * cache / max(size, 1)), _CALLS)
        self._sets = [(inputs, self.outputs)]
        self._sets += [(tuple(map(_twin, inputs)), list(map(_twin, self.outputs))) for _ in range(copies - 1)]
        self._start = [_twin(each) for each in given] or [torch.zeros_like(each) for each in self.outputs]

    def _call(self, inputs: tuple[Any, ...], outputs: list[Tensor]) -> Any:
        return self._kernel(*inputs, out=outputs if len(outputs) > 1 else outputs[0])

    def capture(self) -> "torch.cuda.CUDAGraph | None":
        """Nothing, if the result is not the default variant's."""
        for output, start in zip(self.outputs, self._start, strict=True):
            output.copy_(start)
        self._call(*self._sets[0])
        for output, expected in zip(self.outputs, self._expected, strict=True):
            size = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
            share = _TOLERANCE * (4 if output.element_size() == 1 else 1)
            if not torch.allclose(output.float(), expected, 0, share * size, equal_nan=True):
                return None
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                for call in range(_CALLS):
                    self._call(*self._sets[call % len(self._sets)])
            finally:
                graph.capture_end()
        return graph


def _microseconds(graphs: dict[str, "torch.cuda.CUDAGraph"]) -> dict[str, float]:
    """The variants take turns, since the card's clock drifts."""
    times: dict[str, list[float]] = {variant: [] for variant in graphs}
    for _ in range(_ROUNDS):
        for variant, graph in graphs.items():
            start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
            graph.replay()  # The next launch is then queued before the clock starts.
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[variant].append(start.elapsed_time(end) * 1000 / _CALLS)
    return {variant: statistics.median(each) for variant, each in times.items()}
