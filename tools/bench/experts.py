"""Times a layer of experts beside PyTorch's chain of calls and beside its floor, and checks every result.

The method is that of docs/performance.md. The floor is the longer of two times: the weights that are used at a copy's
bandwidth, and the arithmetic at 690 TFLOP/s.
"""

import argparse
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import torch
from pytorch_peers import graph_microseconds, normal
from torch import Tensor
from torch.nn import functional

import sylvite.torch as st


class Model(NamedTuple):
    experts: int
    chosen: int
    width: int
    inner: int

    def __str__(self) -> str:
        return ", ".join(map(str, self))


FIXED = Model(128, 8, 2048, 768), Model(8, 2, 4096, 14336), Model(32, 8, 7168, 2048)
OTHERS = Model(64, 6, 2048, 1408), Model(32, 4, 2880, 2880), Model(64, 8, 2048, 1024), Model(16, 2, 4096, 6400)
BANDS = ((2, 64), (65, 512), (513, 1536), (1537, 8192))
FLOPS_A_MICROSECOND = 690e6
ROUTINGS = 4  # In turn, so that a few tokens do not find their weights in L2.

Layer = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def their_experts(x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    keys, order = ids.flatten().sort()
    ends = torch.searchsorted(keys, torch.arange(len(down), device=x.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // ids.shape[1]], gate_up.mT, ends).chunk(2, -1)
    results = torch._grouped_mm(functional.silu(gate) * up, down.mT, ends)
    positions = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (results[positions].view(*ids.shape, -1) * weights[..., None]).sum(1)


def draw_ids(model: Model, tokens: int, is_skewed: bool) -> Tensor:
    """If skewed, the nth most popular expert is drawn 1/n as often as the first."""
    popularity = 1 / (torch.randperm(model.experts, device="cuda") + 1.0) ** int(is_skewed)
    return torch.multinomial(popularity.expand(tokens, -1), model.chosen)


def is_right(x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor) -> bool:
    out = st.experts(x, gate_up, down, ids, weights)
    wanted = torch.zeros(x.shape[1], dtype=torch.float64, device=x.device)
    for expert, weight in zip(ids[-1].tolist(), weights[-1].tolist(), strict=True):
        gate, up = (gate_up[expert].double() @ x[-1].double()).chunk(2)
        wanted += weight * (down[expert].double() @ (functional.silu(gate) * up))
    return bool(out.isfinite().all() and (out[-1] - wanted).norm() <= 0.01 * wanted.norm())


def copy_bytes_a_microsecond() -> float:
    source = normal(2**28)
    copy = torch.empty_like(source)
    return 2 * source.nbytes / graph_microseconds({"copy": lambda: torch.neg(source, out=copy)})["copy"]


class Bench:
    def __init__(self) -> None:
        self.bandwidth = copy_bytes_a_microsecond()
        self.ratios: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self.faults = 0

    def time_layer(self, group: str, model: Model, gate_up: Tensor, down: Tensor, tokens: int, is_skewed: bool) -> None:
        x, weights = normal(tokens, model.width), normal(tokens, model.chosen).softmax(-1)
        routings = [draw_ids(model, tokens, is_skewed) for _ in range(ROUTINGS if tokens <= BANDS[0][1] else 1)]

        def in_turn(layer: Layer) -> Callable[[], object]:
            return lambda: [layer(x, gate_up, down, ids, weights) for ids in routings]

        sides = {"ours": in_turn(st.experts), "peer": in_turn(their_experts)}
        ours, peer = graph_microseconds(sides, len(routings), repeats=2, rounds=4).values()
        elements = 3 * model.width * model.inner
        used = statistics.mean(len(set(ids.flatten().tolist())) for ids in routings)
        floor = max(2 * used * elements / self.bandwidth, 2 * tokens * model.chosen * elements / FLOPS_A_MICROSECOND)
        is_correct = is_right(x, gate_up, down, routings[0], weights)
        self.faults += not is_correct
        self.ratios[group].append((peer / ours, ours / floor))
        case = f"{model!s:<22} {tokens:6} {'skewed' if is_skewed else 'even':<7}"
        times = f"{ours:9.1f} {peer:9.1f} {peer / ours:6.2f} {floor:9.1f} {ours / floor:6.2f}"
        print(f"{case} {times}{'' if is_correct else '  WRONG'}", flush=True)


def time_route(experts: int, tokens: int) -> None:
    logits = normal(tokens, experts)

    def theirs() -> object:
        best = logits.softmax(-1, dtype=torch.float32).topk(8)
        return best.indices, best.values / best.values.sum(-1, keepdim=True)

    ours, peer = graph_microseconds({"ours": lambda: st.route(logits, 8), "peer": theirs}).values()
    print(f"route, 8 of {experts}, {tokens} tokens: {ours:.1f} µs, PyTorch {peer:.1f}; ratio {peer / ours:.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="a fresh one by default")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU")
    torch.manual_seed(options.seed)
    draw, bench = random.Random(options.seed), Bench()
    print(f"{torch.cuda.get_device_name()}, seed {options.seed}")
    print(
        f"{'experts, chosen, H, I':<22} tokens {'':<7} {'µs':>9} {'PyTorch':>9} {'ratio':>6} {'floor':>9} {'times':>6}"
    )
    for model in FIXED + OTHERS:
        gate_up = normal(model.experts, 2 * model.inner, model.width).div_(model.width**0.5)
        down = normal(model.experts, model.width, model.inner).div_(model.inner**0.5)
        bench.time_layer("1", model, gate_up, down, 1, False)
        for low, high in BANDS:
            for is_skewed in (False, True):
                bench.time_layer(f"{low} to {high}", model, gate_up, down, draw.randint(low, high), is_skewed)
    for group, pairs in bench.ratios.items():
        ratios, floors = zip(*pairs, strict=True)
        print(
            f"{group:<13} of PyTorch: mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}; "
            f"times the floor: mean {statistics.geometric_mean(floors):.2f}, most {max(floors):.2f}"
        )
    for experts in (32, 128, 512):
        for tokens in (1, 8192):
            time_route(experts, tokens)
    return 1 if bench.faults else 0


if __name__ == "__main__":
    sys.exit(main())
