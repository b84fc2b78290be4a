"""Times the layers with 4-bit weights, and gated_linear with an FP8 output, by the method in docs/performance.md."""

import argparse
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from pytorch_peers import MLP_WIDTH, WIDTH, Sides, graph_microseconds, normal, parse_with_seed, report
from torch import Tensor
from torch.nn import functional

import sylvite.torch as st

Weight = tuple[Tensor, Tensor, Tensor | None]

WEIGHTS = ((2 * MLP_WIDTH, WIDTH), (WIDTH, MLP_WIDTH))
FORMATS: dict[str, dict[str, Any]] = {
    "int4": {},
    "int4 with zeros": {"zero_points": True},
    "MXFP4": {"format": "mxfp4"},
}
GROUP_SIZE = 128


def copies_to_rotate(size: int) -> int:
    """Enough that none is still in L2 when its turn comes again."""
    return math.ceil(4 * int(torch.cuda.get_device_properties().L2_cache_size) / size)


def bytes_of(weight: Weight) -> int:
    return sum(tensor.nbytes for tensor in weight if tensor is not None)


def on_each(layer: Callable[..., object], x: Tensor, weights: Sequence[Sequence[object]]) -> Callable[[], object]:
    return lambda: [layer(x, *weight) for weight in weights]


def copy_bandwidth() -> float:
    """In bytes a microsecond. It is timed outside a graph, where a copy is much faster than in one."""
    source = normal(2**29)
    target, times = torch.empty_like(source), []
    for _ in range(8):
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        target.copy_(source)  # So that the GPU is busy, and the next launch costs nothing.
        start.record()
        target.copy_(source)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000)
    return 2 * source.nbytes / statistics.median(times)


def drawn_weights(seed: int, count: int) -> list[tuple[int, int]]:
    """Large ones: 30 to 240 MB of codes."""
    chance, shapes = random.Random(seed), []
    for _ in range(count):
        k, elements = 128 * round(2 ** chance.uniform(5, 7.8)), 60e6 * 2 ** chance.uniform(0, 3)
        shapes.append((128 * round(elements / k / 128), k))
    return shapes


def time_bandwidth(shapes: Sequence[tuple[int, int]]) -> None:
    peak = copy_bandwidth()
    print(f"A copy moves {peak / 1e3:.0f} GB/s. Shares count the weight's bytes alone.")
    shares = defaultdict(list)
    for n, k in shapes:
        dense = normal(n, k)
        for name, options in FORMATS.items():
            size = bytes_of(st.quantize_4bit(dense, **options))
            weights = [st.quantize_4bit(dense, **options) for _ in range(copies_to_rotate(size))]
            for layer in st.linear_4bit, st.gated_linear_4bit:
                sides = {f"M={m}": on_each(layer, normal(m, k), weights) for m in (1, 8, 16)}
                times = graph_microseconds(sides, calls=len(weights))
                cells = (f"{rows} {taken:.1f} us ({size / taken / peak:.0%})" for rows, taken in times.items())
                print(f"{layer.__name__}, {name}, {n}x{k}:", ", ".join(cells), flush=True)
                for rows, taken in times.items():
                    shares[f"{layer.__name__}, {name}, {rows}"].append(size / taken / peak)
    for case, each in shares.items():
        print(f"{case}: mean {statistics.geometric_mean(each):.0%}, from {min(each):.0%} to {max(each):.0%}")


def for_pytorch(codes: Tensor, scales: Tensor, _: Tensor | None) -> tuple[Tensor, int, Tensor]:
    """PyTorch takes the high nibble first, and an offset beside each scale."""
    packed = torch._convert_weight_to_int4pack(codes << 4 | codes >> 4, 8)
    return packed, GROUP_SIZE, torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()


def time_int4(shapes: Sequence[tuple[int, int]]) -> None:
    for n, k in shapes:
        dense = [(normal(n, k),) for _ in range(copies_to_rotate(n * k // 2))]
        ours = [st.quantize_4bit(*weight, group_size=GROUP_SIZE) for weight in dense]
        theirs = [for_pytorch(*weight) for weight in ours]
        for m in (2**i for i in range(14)):
            x = normal(m, k)
            torch.testing.assert_close(
                st.linear_4bit(x, *ours[0]), torch._weight_int4pack_mm(x, *theirs[0]), rtol=0.02, atol=2
            )
            calls = len(ours) if m <= 256 else 1  # Beyond that, reading the weight is little of the time.
            sides = {
                "Sylvite": on_each(st.linear_4bit, x, ours[:calls]),
                "PyTorch's int4": on_each(torch._weight_int4pack_mm, x, theirs[:calls]),
                "PyTorch's BF16": on_each(functional.linear, x, dense[:calls]),
            }
            report(f"{m}x{n}x{k}", graph_microseconds(sides, calls, repeats=1, rounds=8 if m <= 256 else 4))


def fp8_output_sides(m: int, is_fp8: bool) -> Sides:
    x, weight = normal(m, WIDTH), normal(2 * MLP_WIDTH, WIDTH) / WIDTH**0.5
    scale_x = scale_weight = None
    if is_fp8:
        (x, scale_x), (weight, scale_weight) = st.quantize(x, "1x128"), st.quantize(weight, "128x128")
    bare = partial(st.gated_linear, x, weight, scale_x=scale_x, scale_weight=scale_weight)
    return {
        "FP8 output": partial(st.gated_linear_quantize, x, weight, scale_x=scale_x, scale_weight=scale_weight),
        "BF16 output": bare,
        "two calls": lambda: st.quantize(bare(), "1x128"),
    }


def time_fp8_output() -> None:
    for name in "BF16", "FP8":
        for m in 16, 128, 1024, 4096:
            times = graph_microseconds(fp8_output_sides(m, name == "FP8"), rounds=8)
            report(f"{name} operands, {m}x{2 * MLP_WIDTH}x{WIDTH}", times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="+", choices=("bandwidth", "int4", "fp8-output"))
    parser.add_argument("--drawn", type=int, default=0, help="time this many drawn 4-bit weights, not Llama 3 8B's")
    options = parse_with_seed(parser)
    shapes = drawn_weights(options.seed, options.drawn) or WEIGHTS
    if options.drawn:
        print(f"With --seed {options.seed}")
    timings: dict[str, Callable[[], None]] = {
        "bandwidth": partial(time_bandwidth, shapes),
        "int4": partial(time_int4, shapes),
        "fp8-output": time_fp8_output,
    }
    for what in options.what:
        timings[what]()


if __name__ == "__main__":
    main()
