"""For each form: how its shapes are drawn, what it must give in float64, and what it is timed beside."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from cublaslt_int8 import int8_products
from torch import Tensor
from torch.nn import functional

ROW_BANDS = ((1, 128), (129, 512), (513, 1536), (1537, 8192))
# The widths and inner widths of some open models.
MODELS = ((2048, 8192), (2560, 9728), (3072, 8192), (3584, 18944), (4096, 11008), (4096, 14336), (5120, 13824))
LARGE_MODELS = ((4096, 14336), (5120, 27648), (7168, 20480), (8192, 28672))
EXPERT_LAYERS = ((128, 1536, 2048), (64, 2048, 1024), (32, 4096, 7168), (8, 14336, 4096))  # Experts, n and k.
RESNET_LAYERS = ((64, 56), (128, 28), (256, 14), (512, 7))  # Channels and side.
EDGES = (1, 8, 15, 16, 17, 63, 64, 65, 120, 127, 128, 129, 136, 255, 256, 257, 264)
ROUNDING = {torch.bfloat16: 2**-8, torch.float32: 2**-23, torch.int32: 0.0}


@dataclass
class Expected:
    """Products are drawn with a deviation of 1, so an absolute tolerance suits their sums' errors."""

    actual: Tensor
    exact: Tensor
    absolute: float | Tensor = 1e-3
    relative: float | None = None  # By default, that of rounding to the type.


@dataclass
class Peer:
    function: str | Callable[..., object]  # A form's name, or a function of PyTorch's.
    arguments: list[Tensor]
    share: float = 1.0  # Of its time.


@dataclass
class Case:
    shape: str
    inputs: list[Tensor | int]
    outputs: list[Tensor]
    expected: Callable[[], list[Expected]]
    peers: dict[str, Peer] = field(
        default_factory=dict
    )  # With none, it is only checked. Of "x#0", "x#1"…, the best counts.


@dataclass
class Draw:
    """The `index`-th shape of a form. Successive ones take the bands of row counts in turn."""

    random: random.Random
    index: int
    device: str
    small: bool

    def size(self, *usual: int, most_if_small: int) -> int:
        return self.random.randint(1, most_if_small) if self.small else self.random.choice(usual)

    def edge(self, multiple: int = 1) -> int:
        """Every other shape is aligned for the fast paths."""
        multiple = max(multiple, 8 if self.index % 2 == 0 else 1)
        return -(-self.random.choice(EDGES) // multiple) * multiple

    def rows(self) -> int:
        return self.random.choice(EDGES) if self.small else self.random.randint(*ROW_BANDS[self.index % 4])

    def layer(self, n_multiple: int = 1, k_multiple: int = 1, most_work: float = 4e11) -> tuple[int, int, int]:
        """m, n and k. A limit on their product keeps the run short."""
        if self.small:
            return self.rows(), self.edge(n_multiple), self.edge(k_multiple) * self.random.choice((1, 1, 5))
        while True:
            width, inner = self.random.choice(MODELS + LARGE_MODELS)
            m, (n, k) = self.rows(), self.random.choice(((width, width), (inner, width), (width, inner)))
            if m * n * k <= most_work:
                return m, n, k

    def normal(self, *shape: int, terms: int = 1, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.empty(shape, device=self.device, dtype=dtype).normal_(0, terms**-0.5)

    def integers(self, low: int, high: int, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.randint(low, high, shape, device=self.device, dtype=dtype)

    def empty(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.empty(shape, device=self.device, dtype=dtype)

    def operands(self, m: int, n: int, k: int) -> tuple[Tensor, Tensor]:
        return self.normal(m, k), self.normal(n, k, terms=k)


def product(a: Tensor, b: Tensor) -> Tensor:
    return a.double() @ b.double().mT


def their_product(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    return torch.matmul(a, b.mT, out=out)


def product_peers(a: Tensor, b: Tensor) -> dict[str, Peer]:
    """Our own plain product or batch, and PyTorch's."""
    name, arguments = "plain" if a.dim() == 2 else "batch", [a, b, a.new_empty(*a.shape[:-1], b.shape[-2])]
    return {name: Peer(name, arguments), "torch": Peer(their_product, arguments)}


def one_output(
    inputs: list[Tensor | int], out: Tensor, exact: Callable[[], Tensor], peers: dict[str, Peer], absolute: float = 1e-3
) -> Case:
    shape = " ".join("x".join(map(str, each.shape)) for each in inputs[:2] if isinstance(each, Tensor))
    return Case(shape, inputs, [out], lambda: [Expected(out, exact().reshape(out.shape), absolute)], peers)


def plain(draw: Draw) -> Case:
    m, n, k = draw.layer()
    a, b = draw.operands(m, n, k)
    return one_output([a, b], draw.empty(m, n), lambda: product(a, b), {"torch": product_peers(a, b)["torch"]})


def heads_and_keys(draw: Draw, group: int) -> tuple[Tensor, Tensor]:
    heads, size = 4 * draw.size(8, 16, most_if_small=2), draw.edge() if draw.small else 128
    keys = draw.edge() if draw.small else 8 * draw.random.randint(128, 384)
    return draw.normal(heads, min(draw.rows(), 2048), size), draw.normal(heads // group, keys, size, terms=size)


def batch(draw: Draw) -> Case:
    a, b = heads_and_keys(draw, 1)
    out = draw.empty(*a.shape[:2], b.shape[1])
    return one_output([a, b], out, lambda: product(a, b), {"torch": product_peers(a, b)["torch"]})


def reduced_axes(draw: Draw, apart: bool) -> Case:
    m, n, k = draw.layer()
    inner = draw.edge() if draw.small else draw.random.choice((64, 128))
    outer = draw.size(k // inner, most_if_small=5)
    a, b = draw.operands(m, n, inner * outer)
    left = a.view(m, outer, inner).transpose(0, 1).contiguous() if apart else a.view(m, outer, inner)
    return one_output([left, b.view(n, outer, inner)], draw.empty(m, n), lambda: product(a, b), product_peers(a, b))


def free_axes(draw: Draw) -> Case:
    m, n, k = draw.layer()
    inner = draw.size(8, most_if_small=9)
    outer = 512 if draw.index % 4 == 3 and not draw.small else -(-m // inner)
    a, b = draw.operands(outer * inner, n, k)
    out = draw.empty(outer, inner, n)
    return one_output([a.view(outer, inner, k), b], out, lambda: product(a, b), product_peers(a, b))


def split_heads(draw: Draw) -> Case:
    m, n, k = draw.layer()
    size = draw.edge() if draw.small else draw.random.choice((64, 128))
    heads, batches = draw.size(min(n, 8192) // size, most_if_small=3), draw.size(2, 4, 8, most_if_small=3)
    length = -(-m // batches)
    a, b = draw.operands(batches * length, heads * size, k)
    return one_output(
        [a.view(batches, length, k), b.view(heads, size, k)],
        draw.empty(batches, heads, length, size),
        lambda: product(a, b).view(batches, length, heads, size).transpose(1, 2),
        product_peers(a, b),
    )


def convolve_exactly(images: Tensor, filters: Tensor, sides: list[int], stride: int, dilation: int, pad: int) -> Tensor:
    """A product for each tap, since cuDNN is very slow in float64."""
    padded = functional.pad(images.double(), (0, 0, *[pad] * 2 * len(sides)))
    total = padded.new_zeros(len(images), *sides, len(filters))
    for tap in torch.cartesian_prod(*(torch.arange(taps) for taps in filters.shape[1:-1])).tolist():
        starts = [each * dilation for each in tap]
        window = [slice(at, at + (side - 1) * stride + 1, stride) for at, side in zip(starts, sides, strict=True)]
        total += product(padded[(slice(None), *window)], filters[(slice(None), *tap)])
    return total


def convolution(draw: Draw, rank: int) -> Case:
    choose = draw.random.choice
    taps, stride, dilation = choose(((3, 1, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2), (5, 1, 1), (1, 1, 1)))
    pad = dilation * (taps // 2)
    if draw.small:
        images, channels, filter_count = draw.random.randint(1, 3), min(draw.edge(), 136), min(draw.edge(), 136)
        pad = draw.random.randint(0, pad + 1)
        sides = [
            max(1, (taps - 1) * dilation + 1 - 2 * pad) + draw.random.randrange(36 // rank**2) for _ in range(rank)
        ]
    elif rank == 3:
        images, channels, filter_count = choose((1, 2, 4)), choose((64, 128)), choose((64, 128, 256))
        sides = [choose((8, 16)), *[draw.random.randint(28, 56)] * 2]
    elif draw.index % 2 == 0:
        channels, side = choose(RESNET_LAYERS)
        images, filter_count, sides, taps, stride, dilation, pad = 64, channels, [side, side], 3, 1, 1, 1
    else:
        images, channels, filter_count = (
            draw.random.randint(2, 8),
            choose((128, 256, 320, 512)),
            choose((128, 256, 512)),
        )
        sides = [draw.random.randint(32, 128) for _ in range(rank)]
    x = draw.normal(images, *sides, channels)
    filters = draw.normal(filter_count, *[taps] * rank, channels, terms=channels * taps**rank)
    out_sides = [(side + 2 * pad - (taps - 1) * dilation - 1) // stride + 1 for side in sides]
    theirs = functional.conv2d if rank == 2 else functional.conv3d

    def cudnn(x: Tensor, filters: Tensor) -> Tensor:
        return theirs(x.movedim(-1, 1), filters.movedim(-1, 1), None, stride, pad, dilation)

    case = one_output(
        [x, filters, stride, dilation, pad],
        draw.empty(images, *out_sides, filter_count),
        lambda: convolve_exactly(x, filters, out_sides, stride, dilation, pad),
        {"cuDNN": Peer(cudnn, [x, filters])},
    )
    case.shape += f" s{stride}d{dilation}p{pad}"
    return case


def grouped_keys(draw: Draw) -> Case:
    query, key = heads_and_keys(draw, 4)
    out, repeated = draw.empty(*query.shape[:2], key.shape[1]), key.repeat_interleave(4, 0)
    return one_output([query, key], out, lambda: product(query, repeated), product_peers(query, repeated))


def gathered_rows(draw: Draw) -> Case:
    m, n, k = draw.layer()
    x, weight = draw.operands(m, n, k)
    token = draw.integers(-2, m + 2, m)
    out, peers = draw.empty(m, n), product_peers(x, weight)
    return one_output([x, weight, token], out, lambda: product(x[token.clamp(0, m - 1)], weight), peers)


def weight_by_batch(draw: Draw) -> Case:
    batches = draw.size(4, 8, most_if_small=4)
    m, n, k = draw.layer()
    m, n = -(-m // batches), min(n, 2**25 // k // 128 * 128)
    x, weight = draw.normal(batches, m, k), draw.normal(batches, n, k, terms=k)
    # Each weight is used once, as the peer's are.
    chosen = draw.integers(-1, batches + 1, batches) if draw.small else torch.randperm(batches).to(x.device).int()
    out, peers = draw.empty(batches, m, n), product_peers(x, weight)
    return one_output([x, weight, chosen], out, lambda: product(x, weight[chosen.clamp(0, batches - 1)]), peers)


def weight_by_row(draw: Draw, is_sorted: bool) -> Case:
    if draw.small:
        experts, (m, n, k) = draw.random.randint(1, 9), draw.layer()
    elif is_sorted:
        (experts, n, k), m = draw.random.choice(EXPERT_LAYERS), 4 * draw.rows()
    else:
        experts, m, n, k = 8, min(draw.rows(), 1000), 1024, 512
    x, weight, expert = draw.normal(m, k), draw.normal(experts, n, k, terms=k), draw.integers(-1, experts + 1, m)
    expert = expert.sort().values if is_sorted else expert
    clamped = expert.clamp(0, experts - 1)

    def exact() -> Tensor:
        rows = x.new_empty(m, n, dtype=torch.float64)
        for each in range(experts):
            rows[clamped == each] = product(x[clamped == each], weight[each])
        return rows

    def grouped(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
        return torch._grouped_mm(x, weight.mT, ends)

    peers = {}
    if is_sorted and not draw.small:
        ends = torch.bincount(clamped, minlength=experts).cumsum(0).int()
        peers = {"grouped_mm": Peer(grouped, [x, weight, ends]), "plain": product_peers(x, weight[0])["plain"]}
    return one_output([x, weight, expert], draw.empty(m, n), exact, peers)


def copy_by_kernel(source: Tensor, out: Tensor) -> None:
    """In a graph, Tensor.copy_ may be left to a slower copy engine."""
    torch.neg(source, out=out)


def int4(draw: Draw, few_rows: bool) -> Case:
    m, n, k = draw.layer(k_multiple=128, most_work=float("inf"))
    if few_rows and not draw.small:
        width, inner = draw.random.choice(LARGE_MODELS)
        n, k = draw.random.choice(((2 * inner, width), (width, inner)))
    m = draw.random.randint(*((1, 1), (2, 8), (9, 15), (16, 16))[draw.index % 4]) if few_rows else m
    m = m if few_rows or draw.small else 4096
    x, q, zero = draw.normal(m, k), draw.integers(0, 256, n, k // 2, dtype=torch.uint8), 8
    scale = draw.normal(n, k // 128, terms=21 * k)  # The codes' variance is 21.
    codes = torch.stack((q & 15, q >> 4), -1).view(n, -1, 128)
    weight = ((codes.bfloat16() - zero) * scale[..., None]).view(n, k)
    peers = product_peers(x, weight)
    if few_rows:
        # A copy moves each byte twice, and needs this many to reach its rate.
        source = draw.empty(1 if draw.small else 2**27)
        share = (q.nbytes + scale.nbytes) / (2 * source.nbytes)
        peers = {"copy": Peer(copy_by_kernel, [source, torch.empty_like(source)], share)}
    return one_output([x, q, scale, zero], draw.empty(m, n), lambda: product(x, weight), peers)


def int8(draw: Draw) -> Case:
    m, n, k = draw.layer()
    m = m if draw.small else max(m, 17)  # PyTorch refuses fewer.
    a, b = (draw.integers(-128, 128, rows, k, dtype=torch.int8) for rows in (m, n))
    out = draw.empty(m, n, dtype=torch.int32)
    peers = {"torch": Peer(lambda a, b, out: torch._int_mm(a, b.T, out=out), [a, b, out])}
    if not draw.small:
        peers |= {f"cublaslt#{i}": Peer(run, [a, b, out]) for i, run in enumerate(int8_products(m, n, k))}
    return one_output([a, b], out, lambda: product(a, b), peers, absolute=0)


def fp32(draw: Draw, n_major: bool = False, tf32: bool = False) -> Case:
    m, n, k = draw.layer(most_work=2e11 if tf32 else 6e10)
    a, out = draw.normal(m, k, dtype=torch.float32), draw.empty(m, n, dtype=torch.float32)
    stored = draw.normal(*((k, n) if n_major else (n, k)), terms=k, dtype=torch.float32)
    b = stored.T if n_major else stored

    def theirs(a: Tensor, b: Tensor, out: Tensor) -> None:
        torch.backends.cuda.matmul.allow_tf32 = tf32
        their_product(a, b, out)

    peers = {"torch": Peer(theirs, [a, b, out])}
    return one_output([a, stored], out, lambda: product(a, b), peers, absolute=1e-2 if tf32 else 2e-4)


def two_outputs(draw: Draw) -> Case:
    m, n, k = draw.layer()
    (x, weight), activated, before = draw.operands(m, n, k), draw.empty(m, n), draw.empty(m, n)

    def expected() -> list[Expected]:
        exact = product(x, weight)
        return [Expected(activated, functional.silu(exact)), Expected(before, exact)]

    return Case(f"{m}x{k} {n}x{k}", [x, weight], [activated, before], expected, product_peers(x, weight))


def row_squares(draw: Draw, beside: bool) -> Case:
    m, n, k = draw.layer()
    (x, weight), out, squares = draw.operands(m, n, k), draw.empty(m, n), draw.empty(m, dtype=torch.float32)

    def expected() -> list[Expected]:
        exact = product(x, weight)
        return [Expected(squares, exact.square().sum(1), relative=3e-4), *[Expected(out, exact)] * beside]

    return Case(f"{m}x{k} {n}x{k}", [x, weight], [out] * beside + [squares], expected, product_peers(x, weight))


def rotary(draw: Draw, by_halves: bool) -> Case:
    m, n, k = draw.layer(n_multiple=128)
    n = min(n, 10240)
    (x, weight), angles = draw.operands(m, n, k), 100 * draw.normal(m, 64, dtype=torch.float32)
    cosines, sines = angles.cos(), angles.sin()

    def exact() -> Tensor:
        shape, parts = ((m, -1, 2, 64), 2) if by_halves else ((m, -1, 64, 2), 3)
        real, imaginary = product(x, weight).view(shape).unbind(parts)
        c, s = cosines[:, None], sines[:, None]
        return torch.stack((real * c - imaginary * s, real * s + imaginary * c), parts)

    return one_output([x, weight, cosines, sines], draw.empty(m, n), exact, product_peers(x, weight))


def interleaved_gate(draw: Draw) -> Case:
    m, n, k = draw.layer(n_multiple=2)
    x, weight = draw.operands(m, n, k)

    def exact() -> Tensor:
        both = product(x, weight)
        return functional.silu(both[:, ::2]) * both[:, 1::2]

    return one_output([x, weight], draw.empty(m, n // 2), exact, product_peers(x, weight), absolute=4e-3)


def fp8_blocks(draw: Draw) -> Case:
    m, n, k = draw.layer(n_multiple=128)
    x, weight = draw.operands(m, n, k)
    codes, scales = draw.empty(m, n, dtype=torch.float8_e4m3fn), draw.empty(m, n // 128, dtype=torch.float32)

    def expected() -> list[Expected]:
        exact = product(x, weight).view(m, -1, 128)
        decoded = codes.float().view(m, -1, 128) * scales[..., None]
        return [Expected(scales * 448, exact.abs().amax(2)), Expected(decoded, exact, relative=2**-4)]

    return Case(f"{m}x{k} {n}x{k}", [x, weight], [codes, scales], expected, product_peers(x, weight))


# What follows a dot tells apart the uses of one library.
PRODUCTS: dict[str, Callable[[Draw], Case]] = {
    "plain": plain,
    "batch": batch,
    "reduced_axes": partial(reduced_axes, apart=False),
    "reduced_axes_apart": partial(reduced_axes, apart=True),
    "free_axes": free_axes,
    "split_heads": split_heads,
    "convolution": partial(convolution, rank=2),
    "convolution_3d": partial(convolution, rank=3),
    "grouped_keys": grouped_keys,
    "gathered_rows": gathered_rows,
    "weight_by_batch": weight_by_batch,
    "weight_by_row.sorted": partial(weight_by_row, is_sorted=True),
    "weight_by_row.unsorted": partial(weight_by_row, is_sorted=False),
    "int4.few_rows": partial(int4, few_rows=True),
    "int4.many_rows": partial(int4, few_rows=False),
    "int8": int8,
    "fp32": fp32,
    "fp32_n_major": partial(fp32, n_major=True),
    "tf32": partial(fp32, tf32=True),
    "two_outputs": two_outputs,
    "squares_beside": partial(row_squares, beside=True),
    "squares_alone": partial(row_squares, beside=False),
    "rotary_pairs": partial(rotary, by_halves=False),
    "rotary_halves": partial(rotary, by_halves=True),
    "interleaved_gate": interleaved_gate,
    "fp8_blocks": fp8_blocks,
}
