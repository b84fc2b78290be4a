"""Times sylvite.torch against PyTorch, torch.compile and Triton, by the method in docs/performance.md."""

import argparse
import copy
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import sylvite.torch as st

Sides = dict[str, Callable[[], object]]  # The first is ours.
Quantized = tuple[Tensor, Tensor]

WIDTH, QKV_WIDTH, MLP_WIDTH, EPS = 4096, 6144, 14336, 1e-5  # Llama 3 8B's
BANDS = ((1, 128), (129, 512), (513, 1536), (1537, 8192))  # Of drawn rows.
TOKENS = (1, 16, 128, 4096)
FEW_ROWS = ((1, 4096), (16, 4096), (16, 131072))
PRODUCTS = ((16, 4096, 4096), (128, 6144, 4096), (512, 4096, 14336), (4096, 4096, 4096))


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


# In each layer, the queries stand in for attention's result.
def our_layer(
    x: Tensor, gain: Tensor, qkv: Tensor, out: Tensor, gate_up: Tensor, down: Tensor
) -> tuple[Tensor, Tensor]:
    heads = st.linear(st.rms_norm(x, gain, EPS), qkv)
    x = st.linear(heads[:, :WIDTH], out, residual=x)
    return st.linear(st.gated_linear(st.rms_norm(x, gain, EPS), gate_up), down, residual=x), heads


def our_fp8_layer(
    x: Tensor, gain: Tensor, qkv: Quantized, out: Quantized, gate_up: Quantized, down: Quantized
) -> tuple[Tensor, Tensor]:
    def project(a: Quantized, weight: Quantized) -> Tensor:
        out: Tensor = st.scaled_mm(a[0], weight[0].T, a[1], weight[1].T, out_dtype=torch.bfloat16)
        return out

    heads = project(st.rms_norm_quantize(x, gain, EPS, "row"), qkv)
    x = x + project(st.quantize(heads[:, :WIDTH], "row"), out)
    values, scales = st.rms_norm_quantize(x, gain, EPS, "row")
    hidden = st.gated_linear(values, gate_up[0], scale_x=scales, scale_weight=gate_up[1])
    return x + project(st.quantize(hidden, "row"), down), heads


def their_quantize(x: Tensor) -> Quantized:
    scales = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-30) / 448
    return (x / scales).to(torch.float8_e4m3fn), scales


def their_projection(x: Tensor, weight: Tensor | Quantized) -> Tensor:
    if isinstance(weight, Tensor):
        return functional.linear(x, weight)
    values, scales = their_quantize(x)
    return torch._scaled_mm(values, weight[0].T, scales, weight[1].T, out_dtype=torch.bfloat16)


def their_layer(x: Tensor, gain: Tensor, *weights: Tensor | Quantized) -> tuple[Tensor, Tensor]:
    qkv, out, gate_up, down = weights
    heads = their_projection(functional.rms_norm(x, (WIDTH,), gain, EPS), qkv)
    x = x + their_projection(heads[:, :WIDTH], out)
    gate, up = their_projection(functional.rms_norm(x, (WIDTH,), gain, EPS), gate_up).chunk(2, -1)
    return x + their_projection(functional.silu(gate) * up, down), heads


def layer_sides(tokens: int, is_fp8: bool) -> Sides:
    shapes = (QKV_WIDTH, WIDTH), (WIDTH, WIDTH), (2 * MLP_WIDTH, WIDTH), (WIDTH, MLP_WIDTH)
    weights = [normal(n, k) / k**0.5 for n, k in shapes]
    arguments = normal(tokens, WIDTH), normal(WIDTH), *(st.quantize(w, "row") if is_fp8 else w for w in weights)
    torch.compiler.reset()
    layers: list[Callable[..., tuple[Tensor, Tensor]]] = [
        our_fp8_layer if is_fp8 else our_layer,
        torch.compile(their_layer, fullgraph=True, dynamic=False),
    ]
    ours, theirs = (partial(layer, *arguments) for layer in layers)
    agreement = torch.cosine_similarity(ours()[0].float(), theirs()[0].float()).min().item()
    if not agreement > 0.99:
        raise RuntimeError(f"the layers' cosine similarity is only {agreement}")
    return {"Sylvite": ours, "torch.compile": theirs}


def product_sides(m: int, n: int, k: int) -> Sides:
    """Each side makes eight products, whose weights together exceed L2."""
    x, weights = normal(m, k), [normal(n, k) for _ in range(8)]
    torch.compiler.reset()
    options: dict[str, Any] = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    triton = torch.compile(lambda x, weight: x @ weight.T, dynamic=False, options=options)
    torch.testing.assert_close(st.linear(x, weights[0]), triton(x, weights[0]), rtol=0.02, atol=1)

    def each(product: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], object]:
        return lambda: [product(x, weight) for weight in weights]

    return {"Sylvite": each(st.linear), "PyTorch": each(functional.linear), "Triton": each(triton)}


def row_sides(rows: int, columns: int) -> Iterator[tuple[str, Sides]]:
    x, gain, targets = normal(rows, columns), normal(columns), torch.zeros(rows, dtype=torch.int64, device="cuda")
    their_norm = partial(functional.rms_norm, x, (columns,), gain, EPS)
    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "sum": (lambda: st.sum(x, 1), lambda: x.sum(1)),
        "max": (lambda: st.max(x, 1), lambda: x.amax(1)),
        "sum-columns": (lambda: st.sum(x, 0), lambda: x.sum(0)),
        "sum-all": (lambda: st.sum(x), x.sum),
        "softmax": (lambda: st.softmax(x, 1), lambda: x.softmax(1)),
        "log-softmax": (lambda: st.log_softmax(x, 1), lambda: x.log_softmax(1)),
        "cross-entropy": (
            lambda: st.cross_entropy(x, targets),
            lambda: functional.cross_entropy(x, targets, reduction="none"),
        ),
        "rms-norm": (lambda: st.rms_norm(x, gain, EPS), their_norm),
        "layer-norm": (lambda: st.layer_norm(x, gain, gain), lambda: functional.layer_norm(x, (columns,), gain, gain)),
        "quantize-row": (lambda: st.quantize(x, "row"), lambda: their_quantize(x)),
        "rms-norm-quantize-row": (
            lambda: st.rms_norm_quantize(x, gain, EPS, "row"),
            lambda: their_quantize(their_norm()),
        ),
    }
    for name, (ours, theirs) in pairs.items():
        yield name, {"Sylvite": ours, "PyTorch": theirs}


def capture(work: Callable[[], object], repeats: int) -> torch.cuda.CUDAGraph:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            work()
    return graph


def graph_microseconds(sides: Sides, calls: int = 1, repeats: int = 4, rounds: int = 16) -> dict[str, float]:
    """The median time of one of a side's `calls`."""
    graphs = [(name, capture(work, repeats)) for name, work in sides.items()]
    events: dict[str, list[list[torch.Event]]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, graph in graphs:
            pair = [torch.Event("cuda", enable_timing=True) for _ in range(2)]
            graph.replay()  # So that the GPU is busy, and the next launch costs nothing.
            pair[0].record()
            graph.replay()
            pair[1].record()
            events[name].append(pair)
        graphs.reverse()
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs) * 1000 / repeats / calls
        for name, pairs in events.items()
    }


def host_sides() -> Iterator[tuple[str, Sides]]:
    """Each eager call, on tensors so small that the host is the limit, beside PyTorch's for the same work."""
    a, batches, row = normal(256, 256), normal(4, 64, 256), normal(256)
    heads, ends = normal(1, 4, 64, 64), torch.tensor([128, 256], dtype=torch.int32, device="cuda")
    values, scales = st.quantize(a, "row")
    scaled, stack = (values, values.T, scales, scales.T), normal(2, 256, 256)
    layer = torch.nn.Linear(256, 256, device="cuda", dtype=torch.bfloat16)

    def their_gated() -> Tensor:
        gate, up = functional.linear(a, a).chunk(2, -1)
        return functional.silu(gate) * up

    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "matmul": (lambda: st.matmul(a, a), lambda: torch.matmul(a, a)),
        "batched matmul": (lambda: st.matmul(batches, a), lambda: torch.matmul(batches, a)),
        "linear": (lambda: st.linear(a, a, row), lambda: functional.linear(a, a, row)),
        "gated_linear": (lambda: st.gated_linear(a, a), their_gated),
        "scaled_mm": (
            lambda: st.scaled_mm(*scaled, out_dtype=a.dtype),
            lambda: torch._scaled_mm(*scaled, out_dtype=a.dtype),
        ),
        "grouped_mm": (lambda: st.grouped_mm(a, stack, ends), lambda: torch._grouped_mm(a, stack, ends)),
        "attention": (
            lambda: st.attention(heads, heads, heads),
            lambda: functional.scaled_dot_product_attention(heads, heads, heads),
        ),
    }
    for name, dtype in (("BF16", a.dtype), ("FP8", values.dtype), ("int4", "int4")):
        pairs[f"a layer in {name}"] = partial(st.convert(copy.deepcopy(layer), dtype), batches), partial(layer, batches)
    yield from ((name, {"Sylvite": ours, "PyTorch": theirs}) for name, (ours, theirs) in pairs.items())
    yield from row_sides(256, 256)


@torch.no_grad()
def host_microseconds(sides: Sides, calls: int = 200, rounds: int = 15, waits: bool = False) -> dict[str, float]:
    """The median time of a call by the host's clock. It includes the GPU's work only if it `waits`."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    order = list(sides)
    for _ in range(rounds):
        for name in order:
            work = sides[name]
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            if waits:
                torch.cuda.synchronize()
            times[name].append((time.perf_counter() - start) * 1e6 / calls)
        order.reverse()
    return {name: statistics.median(each) for name, each in times.items()}


def report(case: str, times: dict[str, float]) -> list[float]:
    """Prints and returns each peer's time over ours."""
    ours, *peers = times.values()
    ratios = [peer / ours for peer in peers]
    cells = ", ".join(f"{name} {taken:.1f} us" for name, taken in times.items())
    print(f"{case}: {cells}; ratio", *(f"{ratio:.3f}" for ratio in ratios), flush=True)
    return ratios


def parse_with_seed(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds --seed, and refuses to go on without a GPU."""
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="a fresh one by default")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU")
    return options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["layer", "products", "few-rows", "host-time"])
    what = parser.parse_args().what
    if not torch.cuda.is_available():
        parser.error("there is no GPU")
    if what == "host-time":
        for name, sides in host_sides():
            report(name, host_microseconds(sides))
    elif what == "few-rows":
        for rows, columns in FEW_ROWS:
            for name, sides in row_sides(rows, columns):
                report(f"{name}, {rows}x{columns}", graph_microseconds(sides, repeats=48))
    elif what == "products":
        for m, n, k in PRODUCTS:
            report(f"{m}x{n}x{k}", graph_microseconds(product_sides(m, n, k), calls=8))
    else:
        ratios = [
            report(f"{name}, {tokens} tokens", graph_microseconds(layer_sides(tokens, name == "FP8")))[0]
            for name in ("BF16", "FP8")
            for tokens in TOKENS
        ]
        print(f"Geometric mean: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
