"""Times attention beside cuDNN, or with a window and a soft cap beside FlexAttention, and checks every result.

The method is that of docs/performance.md. A ratio is the peer's time over ours.
"""

import argparse
import math
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from pytorch_peers import graph_microseconds, normal
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import sylvite.torch as st

Inputs = Sequence[Tensor]
Side = tuple[Callable[..., Any], list[Inputs]]  # A function, and the sets of arguments that it takes in turn.


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    keys: int
    size: int

    def __str__(self) -> str:
        return ", ".join(map(str, self))


PREFILL = (
    Shape(16, 32, 8, 1024, 128),
    Shape(4, 32, 8, 4096, 128),
    Shape(1, 32, 8, 16384, 128),
    Shape(4, 32, 32, 4096, 64),
    Shape(4, 8, 8, 4096, 256),
    Shape(64, 12, 12, 512, 64),
)
DECODE = (
    Shape(1, 32, 8, 1024, 128),
    Shape(1, 32, 8, 32768, 128),
    Shape(16, 32, 8, 4096, 128),
    Shape(128, 32, 8, 2048, 128),
    Shape(32, 64, 8, 8192, 64),
)
LENGTH_BANDS = ((129, 512), (513, 1536), (1537, 8192))
SLOTS, WINDOW, SOFTCAP = 16, 1024, 30.0
ROTATED_BYTES = 150e6  # Three times L2.
MOST_SETS, CHECKED_ROWS, DRAWN_IN_A_BAND = 32, 48, 4


def drawn_shapes(draw: random.Random, batch_for: Callable[[int], int]) -> list[Shape]:
    """A model's heads, at lengths from each band that are no multiples of 16."""
    shapes = []
    for low, high in sorted(LENGTH_BANDS * DRAWN_IN_A_BAND):
        keys = draw.choice([length for length in range(low, high + 1) if length % 16])
        shapes.append(draw.choice(PREFILL)._replace(batch=batch_for(keys), keys=keys))
    return shapes


def rotations(inputs: Inputs) -> list[Inputs]:
    """Enough copies that none is in L2 when its turn comes."""
    count = min(MOST_SETS, int(ROTATED_BYTES // sum(x.nbytes for x in inputs)) + 1)
    return [inputs, *([x.clone() for x in inputs] for _ in range(count - 1))]


def dense_inputs(shape: Shape, queries: int) -> Inputs:
    keys = shape.batch, shape.kv_heads, shape.keys, shape.size
    return normal(shape.batch, shape.heads, queries, shape.size), normal(*keys), normal(*keys)


def paged_inputs(shape: Shape, draw: random.Random) -> Inputs:
    """Shuffled pages. Lengths lie within half the shape's of it, and have that mean."""
    steps = [draw.randint(0, shape.keys // 2) for _ in range(shape.batch // 2)]
    lengths = [shape.keys + sign * step for step in steps for sign in (1, -1)] + [shape.keys] * (shape.batch % 2)
    draw.shuffle(lengths)
    counts = [-(-length // SLOTS) for length in lengths]
    rows = torch.randperm(sum(counts), dtype=torch.int32).split(counts)  # type: ignore[no-untyped-call]
    table = torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True)
    pages = sum(counts), SLOTS, shape.kv_heads, shape.size
    q = normal(shape.batch, shape.heads, shape.size)
    return q, normal(*pages), normal(*pages), table.to(q.device), torch.tensor(lengths).int().to(q.device)


def is_right(out: Tensor, q: Tensor, k: Tensor, v: Tensor, **settings: Any) -> bool:
    """Compares some queries of one sequence, [heads, length, size], with float64."""
    queries, keys = q.shape[1], k.shape[1]
    rows = torch.linspace(0, queries - 1, min(queries, CHECKED_ROWS), device=q.device).long()
    grouped = torch.unflatten(q[:, rows], 0, (len(k), -1))
    logits = grouped.double() @ k.double().mT[:, None] / math.sqrt(q.shape[-1])
    if softcap := settings.get("softcap"):
        logits = softcap * torch.tanh(logits / softcap)
    if settings.get("causal"):
        behind = rows[:, None] + (keys - queries) - torch.arange(keys, device=q.device)
        logits = logits.masked_fill((behind < 0) | (behind >= settings.get("window", keys)), -math.inf)
    wanted = (logits.softmax(-1) @ v.double()[:, None]).flatten(0, 1)
    return bool(((out[:, rows] - wanted).norm(dim=-1) <= 0.01 * wanted.norm(dim=-1)).all())


def is_dense_right(inputs: Inputs, **settings: Any) -> bool:
    out = st.attention(*inputs, **settings)
    assert isinstance(out, Tensor)
    return bool(out.isfinite().all()) and all(is_right(out[b], *(x[b] for x in inputs), **settings) for b in (0, -1))


def is_paged_right(inputs: Inputs) -> bool:
    q, k, v, table, lengths = inputs
    out = st.paged_attention(q, k, v, table, lengths)
    assert isinstance(out, Tensor)
    k, v = k.to(q.dtype), v.to(q.dtype)

    def holds(b: int) -> bool:
        own = (x[table[b]].flatten(0, 1)[: int(lengths[b])].transpose(0, 1) for x in (k, v))
        return is_right(out[b, :, None], q[b, :, None], *own)

    return bool(out.isfinite().all()) and all(map(holds, {int(lengths.argmin()), int(lengths.argmax()), len(q) - 1}))


def cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def microseconds(sides: dict[str, Side], repeats: int) -> dict[str, float]:
    def in_turn(function: Callable[..., Any], sets: list[Inputs]) -> None:
        for inputs in sets:
            function(*inputs)

    works: dict[str, Callable[[], object]] = {name: partial(in_turn, *side) for name, side in sides.items()}
    times = graph_microseconds(works, repeats=repeats, rounds=8)
    return {name: time / len(sides[name][1]) for name, time in times.items()}


class Bench:
    def __init__(self, seed: int, deviation: float) -> None:
        self.draw, self.deviation = random.Random(seed), deviation
        self.ratios: dict[str, list[float]] = defaultdict(list)
        self.faults = 0

    def report(self, group: str, shape: Shape, ours: float, peer: float, rate: str, is_correct: bool) -> None:
        self.ratios[group].append(peer / ours)
        self.faults += not is_correct
        line = f"{group:<22} {shape!s:<24} {ours:9.1f} {peer:9.1f} {peer / ours:6.2f}  {rate}"
        print(line + ("" if is_correct else "  WRONG"), flush=True)

    def prefill(self, prefix: str, shape: Shape) -> None:
        q, k, v = dense_inputs(shape, shape.keys)
        sets = rotations([q * self.deviation, k, v])
        for name, causal in (("full", False), ("causal", True)):
            ours, peer = partial(st.attention, causal=causal), partial(cudnn, causal=causal)
            times = microseconds({"ours": (ours, sets), "peer": (peer, sets)}, repeats=2)
            flops = (2 if causal else 4) * shape.batch * shape.heads * shape.keys**2 * shape.size
            rate = f"{flops / times['ours'] / 1e6:.0f} TFLOP/s"
            self.report(
                prefix + name, shape, times["ours"], times["peer"], rate, is_dense_right(sets[0], causal=causal)
            )

    def decode(self, prefix: str, shape: Shape) -> None:
        dense, paged = rotations(dense_inputs(shape, 1)), rotations(paged_inputs(shape, self.draw))
        q, k, v, *tables = paged[0]
        narrow = rotations([q, k.to(torch.float8_e4m3fn), v.to(torch.float8_e4m3fn), *tables])
        sides: dict[str, Side] = {
            "dense": (st.attention, dense),
            "paged": (st.paged_attention, paged),
            "FP8": (st.paged_attention, narrow),
            "peer": (cudnn, dense),
        }
        times = microseconds(sides, repeats=4)
        for name, check in (("dense", is_dense_right), ("paged", is_paged_right), ("FP8", is_paged_right)):
            inputs = sides[name][1][0]
            rate = f"{2 * dense[0][1].numel() * inputs[1].element_size() / times[name] / 1e6:.2f} TB/s"
            self.report(f"{prefix}one query, {name}", shape, times[name], times["peer"], rate, check(inputs))

    def beside_flex(self, shape: Shape) -> None:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        def is_past(_b: Tensor, _h: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return key <= query

        def is_near(_b: Tensor, _h: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query - key < WINDOW)

        def capped(score: Tensor, _b: Tensor, _h: Tensor, _query: Tensor, _key: Tensor) -> Tensor:
            return SOFTCAP * torch.tanh(score / SOFTCAP)

        sets, compiled = rotations(dense_inputs(shape, shape.keys)), torch.compile(flex_attention, dynamic=False)
        for name, value, sees, change in (("window", WINDOW, is_near, None), ("softcap", SOFTCAP, is_past, capped)):
            settings: dict[str, Any] = {"causal": True, name: value}
            blocks = create_block_mask(sees, None, None, shape.keys, shape.keys, sets[0][0].device)
            peer = partial(compiled, score_mod=change, block_mask=blocks, enable_gqa=True)
            times = microseconds({"ours": (partial(st.attention, **settings), sets), "peer": (peer, sets)}, repeats=2)
            self.report(name, shape, times["ours"], times["peer"], "", is_dense_right(sets[0], **settings))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seed", type=int, default=random.randrange(2**31), help="of the drawn shapes; fresh by default"
    )
    parser.add_argument("--only", choices=("prefill", "decode", "drawn"), help="one part of the comparison with cuDNN")
    parser.add_argument(
        "--flex", action="store_true", help="compare with FlexAttention instead, which is compiled first"
    )
    parser.add_argument(
        "--deviation", type=float, default=1.0, help="of the logits in prefill, where it changes the time"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU")
    torch.manual_seed(options.seed)
    bench = Bench(options.seed, options.deviation)
    # Before anything else draws, so that a seed gives the same shapes with --only.
    prompts = drawn_shapes(bench.draw, lambda keys: bench.draw.randint(8192, 16384) // keys)
    histories = drawn_shapes(bench.draw, lambda _: bench.draw.randint(1, 128))
    parts = {
        "prefill": [partial(bench.prefill, "", shape) for shape in PREFILL],
        "decode": [partial(bench.decode, "", shape) for shape in DECODE],
        "drawn": [partial(bench.prefill, "drawn ", shape) for shape in prompts]
        + [partial(bench.decode, "drawn ", shape) for shape in histories],
    }
    print(f"{torch.cuda.get_device_name()}, seed {options.seed}, beside {'FlexAttention' if options.flex else 'cuDNN'}")
    print(f"{'':<22} {'batch, heads, KV, keys, size':<28} {'µs':>5} {'peer':>9} {'ratio':>6}")
    if options.flex:
        for shape in PREFILL[1], prompts[-1]:
            bench.beside_flex(shape)
    else:
        for part in [options.only] if options.only else parts:
            for run in parts[part]:
                run()
    for group, ratios in bench.ratios.items():
        print(f"{group:<22} geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    return 1 if bench.faults else 0


if __name__ == "__main__":
    sys.exit(main())
