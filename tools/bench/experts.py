"""Times a layer of experts in each format, beside PyTorch's chain in BF16 and its floor, and checks every result.

The method is that of docs/performance.md. The floor is the longer of two times: the weights that are used at a copy's
bandwidth, and the arithmetic at 690 TFLOP/s.
"""

import argparse
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from pytorch_peers import graph_microseconds, normal, parse_with_seed
from routings import BANDS, FEW_TOKENS, MODELS, Model, band_name, draw_routings
from torch import Tensor
from torch.nn import functional

import sylvite.torch as st

FORMATS = "bf16", "fp8-row", "fp8-block", "int4", "mxfp4"
FLOPS_A_MICROSECOND = 690e6
_E2M1 = 0, 0.5, 1, 1.5, 2, 3, 4, 6

Layer = Callable[[Tensor, Tensor, Tensor], Tensor]  # Of x, the ids and their weights.


def their_experts(x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    keys, order = ids.flatten().sort()
    ends = torch.searchsorted(keys, torch.arange(len(down), device=x.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // ids.shape[1]], gate_up.mT, ends).chunk(2, -1)
    results = torch._grouped_mm(functional.silu(gate) * up, down.mT, ends)
    positions = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (results[positions].view(*ids.shape, -1) * weights[..., None]).sum(1)


class Stack:
    """One matrix for each expert, in some format."""

    def __init__(self, dense: Tensor, format: str) -> None:
        self.format, self.stored, self.scales = format, dense, None
        if format.startswith("fp8"):
            pairs = [st.quantize(matrix, "row" if format == "fp8-row" else "128x128") for matrix in dense]
        elif format != "bf16":
            pairs = [st.quantize_4bit(matrix, format, group_size=group_size_of(format))[:2] for matrix in dense]
        else:
            return
        self.stored, self.scales = (torch.stack(each) for each in zip(*pairs, strict=True))

    def bytes_of_each(self) -> int:
        return self.stored[0].nbytes + (0 if self.scales is None else self.scales[0].nbytes)

    def exact(self, expert: int) -> Tensor:
        stored = self.stored[expert]
        if self.scales is None:
            return stored.double()
        scales = self.scales[expert].double()
        if self.format == "fp8-row":
            return stored.double() * scales
        if self.format == "fp8-block":
            return (
                stored.double()
                * scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[: len(stored), : stored.shape[1]]
            )
        codes = torch.stack((stored & 15, stored >> 4), -1).flatten(1).int()
        scales = scales.repeat_interleave(group_size_of(self.format) or 1, 1)[:, : codes.shape[1]]
        if self.format == "int4":
            return (codes - 8) * scales
        return torch.tensor(_E2M1, device=codes.device)[codes & 7] * (1 - codes // 8 * 2) * (scales - 127).exp2()


def group_size_of(format: str) -> int | None:
    return {"int4": 128, "mxfp4": 32}.get(format)


def our_layer(gate_up: Stack, down: Stack) -> Layer:
    narrow: dict[str, Any] = {
        "gate_up_scales": gate_up.scales,
        "down_scales": down.scales,
        "group_size": group_size_of(down.format),
    }
    return lambda x, ids, weights: st.experts(x, gate_up.stored, down.stored, ids, weights, **narrow)


def is_right(x: Tensor, gate_up: Stack, down: Stack, ids: Tensor, weights: Tensor) -> bool:
    out = our_layer(gate_up, down)(x, ids, weights)
    wanted = torch.zeros(x.shape[1], dtype=torch.float64, device=x.device)
    for expert, weight in zip(ids[-1].tolist(), weights[-1].tolist(), strict=True):
        gate, up = (gate_up.exact(expert) @ x[-1].double()).chunk(2)
        wanted += weight * (down.exact(expert) @ (functional.silu(gate) * up))
    return bool(out.isfinite().all() and (out[-1] - wanted).norm() <= 0.01 * wanted.norm())


def copy_bytes_a_microsecond() -> float:
    source = normal(2**28)
    copy = torch.empty_like(source)
    return 2 * source.nbytes / graph_microseconds({"copy": lambda: torch.neg(source, out=copy)})["copy"]


class Bench:
    def __init__(self) -> None:
        self.bandwidth = copy_bytes_a_microsecond()
        self.results: dict[tuple[str, str], list[tuple[float, float, float]]] = defaultdict(list)
        self.faults = 0

    def time_layer(
        self, band: str, model: Model, formats: dict[str, tuple[Stack, Stack]], tokens: int, is_skewed: bool
    ) -> None:
        x, weights = normal(tokens, model.width), normal(tokens, model.chosen).softmax(-1)
        routings = draw_routings(model, tokens, is_skewed)

        def in_turn(layer: Layer) -> Callable[[], object]:
            return lambda: [layer(x, ids, weights) for ids in routings]

        dense = [stack.stored for stack in formats["bf16"]]
        sides = {name: in_turn(our_layer(*stacks)) for name, stacks in formats.items()}
        sides["peer"] = in_turn(lambda x, ids, weights: their_experts(x, dense[0], dense[1], ids, weights))
        times = graph_microseconds(sides, len(routings), repeats=2, rounds=4)
        used = statistics.mean(len(set(ids.flatten().tolist())) for ids in routings)
        arithmetic = 6 * tokens * model.chosen * model.width * model.inner / FLOPS_A_MICROSECOND
        line = f"{model!s:<22} {tokens:5} {'skewed' if is_skewed else 'even':<6} {times['peer']:8.1f}"
        for name, stacks in formats.items():
            floor = max(used * sum(stack.bytes_of_each() for stack in stacks) / self.bandwidth, arithmetic)
            is_correct = is_right(x, *stacks, routings[0], weights)
            self.faults += not is_correct
            self.results[name, band].append((times[name], times["peer"], floor))
            line += f" {times[name]:8.1f} ({times[name] / floor:.2f}){'' if is_correct else ' WRONG'}"
        print(line, flush=True)

    def summarise(self, format: str, low: int, high: int) -> None:
        results = self.results[format, band_name(low, high)]
        ratios, floors = [peer / ours for ours, peer, _ in results], [ours / floor for ours, _, floor in results]
        near = sum(ours <= max(1.25 * floor, floor + 10) for ours, _, floor in results)
        print(
            f"{format:<9} {band_name(low, high):<13} of PyTorch: mean {statistics.geometric_mean(ratios):.2f}, "
            f"least {min(ratios):.2f}; "
            f"times the floor: mean {statistics.geometric_mean(floors):.2f}, most {max(floors):.2f}"
            + (f"; {near} of {len(results)} within a quarter, or 10 µs" if high <= FEW_TOKENS else "")
        )


def time_route(experts: int, tokens: int) -> None:
    logits = normal(tokens, experts)

    def theirs() -> object:
        best = logits.softmax(-1, dtype=torch.float32).topk(8)
        return best.indices, best.values / best.values.sum(-1, keepdim=True)

    ours, peer = graph_microseconds({"ours": lambda: st.route(logits, 8), "peer": theirs}).values()
    print(f"route, 8 of {experts}, {tokens} tokens: {ours:.1f} µs, PyTorch {peer:.1f}; ratio {peer / ours:.2f}")


def main() -> int:
    options = parse_with_seed(argparse.ArgumentParser(description=__doc__))
    torch.manual_seed(options.seed)
    draw, bench = random.Random(options.seed), Bench()
    print(f"{torch.cuda.get_device_name()}, seed {options.seed}. In µs, and in brackets over the floor.")
    print(f"{'experts, chosen, H, I':<21} tokens {'PyTorch':>15}", *(f"{name:>15}" for name in FORMATS))
    for model in MODELS:
        gate_up = normal(model.experts, 2 * model.inner, model.width).div_(model.width**0.5)
        down = normal(model.experts, model.width, model.inner).div_(model.inner**0.5)
        formats = {name: (Stack(gate_up, name), Stack(down, name)) for name in FORMATS}
        for low, high in BANDS:
            for is_skewed in (False, True) if high > 1 else (False,):
                bench.time_layer(band_name(low, high), model, formats, draw.randint(low, high), is_skewed)
    for name in FORMATS:
        for low, high in BANDS:
            bench.summarise(name, low, high)
    for experts in (32, 128, 512):
        for tokens in (1, 8192):
            time_route(experts, tokens)
    return 1 if bench.faults else 0


if __name__ == "__main__":
    sys.exit(main())
