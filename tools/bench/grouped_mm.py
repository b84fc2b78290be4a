"""Times grouped products beside PyTorch's, by the method of docs/performance.md, and checks every result.

The shapes are those of a layer of experts: either of its products, or a gradient of one.
"""

import argparse
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from pytorch_peers import graph_microseconds, normal, parse_with_seed
from routings import BANDS, MODELS, band_name, draw_routings, group_ends
from torch import Tensor

import sylvite.torch as st

Product = Callable[[Tensor], Tensor]  # Of the offsets.


class Case(NamedTuple):
    ours: Product
    peer: Product
    reference: Product | None = None  # If the peer computes something else.


def unscaled(a: Tensor, b: Tensor) -> Case:
    return Case(partial(st.grouped_mm, a, b), partial(torch._grouped_mm, a, b))


def quantized(weights: Tensor, granularity: str) -> list[Tensor]:
    return [torch.stack(each) for each in zip(*(st.quantize(matrix, granularity) for matrix in weights), strict=True)]


def scaled(operands: tuple[Tensor, Tensor, Tensor, Tensor], **settings: Any) -> Case:
    return Case(
        partial(st.scaled_grouped_mm, *operands, **settings),
        partial(torch._scaled_grouped_mm, *operands, out_dtype=torch.bfloat16, **settings),
    )


class Weights:
    def __init__(self, experts: int, n: int, k: int) -> None:
        self.dense = normal(experts, n, k).div_(k**0.5)
        self.by_row, self.by_block = quantized(self.dense, "row"), quantized(self.dense, "128x128")

    def cases(self, rows: int) -> dict[str, Case]:
        """PyTorch has no scales by block on Hopper, so their peer is its product by row."""
        x, gradient = normal(rows, self.dense.shape[2]), normal(rows, self.dense.shape[1])
        (codes, scales), (block_codes, block_scales) = st.quantize(x, "row"), st.quantize(x, "1x128")
        by_row = codes, self.by_row[0].mT, scales[:, 0], self.by_row[1][..., 0]
        by_block = partial(st.scaled_grouped_mm, block_codes, self.by_block[0].mT, block_scales, self.by_block[1].mT)
        forward = unscaled(x, self.dense.mT)
        return {
            "forward": forward,
            "input gradient": unscaled(gradient, self.dense),
            "weight gradient": unscaled(gradient.T, x),
            "FP8 by row": scaled(by_row),
            "FP8 by row, fast": scaled(by_row, use_fast_accum=True),
            "FP8 by block": Case(by_block, scaled(by_row).peer, forward.peer),
        }


def is_right(case: Case, offs: Tensor) -> bool:
    wanted = (case.reference or case.peer)(offs)
    error = torch.linalg.vector_norm(case.ours(offs).sub_(wanted), dtype=torch.float32)
    return bool(error <= (0.06 if case.reference else 0.02) * torch.linalg.vector_norm(wanted, dtype=torch.float32))


def microseconds(case: Case, routings: list[Tensor]) -> list[float]:
    def in_turn(product: Product) -> None:
        for offs in routings:
            product(offs)

    sides = {"ours": partial(in_turn, case.ours), "peer": partial(in_turn, case.peer)}
    return list(graph_microseconds(dict(sides), len(routings), repeats=2, rounds=4).values())


def main() -> int:
    options = parse_with_seed(argparse.ArgumentParser(description=__doc__))
    torch.manual_seed(options.seed)
    draw, faults = random.Random(options.seed), 0
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    print(f"{torch.cuda.get_device_name()}, seed {options.seed}. In µs, and in brackets PyTorch's time over that.")
    for model in MODELS:
        for n, k in (2 * model.inner, model.width), (model.width, model.inner):
            weights = Weights(model.experts, n, k)
            for low, high in BANDS:
                tokens, is_skewed = draw.randint(low, high), draw.random() < 0.5
                routings = [group_ends(model, ids) for ids in draw_routings(model, tokens, is_skewed)]
                rows = tokens * model.chosen
                line = f"{model.experts:3} groups, {rows:5}x{n:5}x{k:5}, {'skewed' if is_skewed else 'even':<6}"
                for name, case in weights.cases(rows).items():
                    (ours, peer), is_correct = microseconds(case, routings), is_right(case, routings[0])
                    faults += not is_correct
                    ratios[name][band_name(low, high)].append(peer / ours)
                    line += f" {ours:7.1f} ({peer / ours:.2f}){'' if is_correct else ' WRONG'}"
                print(line, flush=True)
    for name, bands in ratios.items():
        figures = (f"{band}: {statistics.geometric_mean(each):.2f} ({min(each):.2f})" for band, each in bands.items())
        print(f"{name:<16} mean (least), by tokens:", "; ".join(figures))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
