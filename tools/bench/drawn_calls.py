"""Calls of each operation, on tensors whose ranks, sizes and strides are drawn at random."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from pytorch_peers import EPS, their_quantize
from torch import Tensor
from torch.nn import functional

import sylvite.torch as st

Pair = tuple[Callable[[], Tensor | tuple[Tensor, Tensor]], Callable[[], Tensor | tuple[Tensor, Tensor]]]

ALONG_ANY = ("sum", "mean", "max", "min", "amax", "softmax", "log_softmax")
ALONG_LAST = ("rms_norm", "layer_norm", "cross_entropy", "quantize")
OPERATIONS = (*ALONG_ANY, *ALONG_LAST, "matmul", "linear")


@dataclass(frozen=True)
class View:
    shape: tuple[int, ...]
    storage: str = "dense"  # Or "transposed" in its last two dimensions, or "sliced" from longer rows.

    def make(self, device: str) -> Tensor:
        *outer, rows, columns = self.shape
        normal = partial(torch.randn, device=device, dtype=torch.bfloat16)
        if self.storage == "transposed":
            return normal((*outer, columns, rows)).mT
        return normal((*outer, rows, columns + 3))[..., 1:-2] if self.storage == "sliced" else normal(self.shape)

    def __str__(self) -> str:
        return str(list(self.shape)) + ("" if self.storage == "dense" else f" {self.storage}")


@dataclass(frozen=True)
class Call:
    operation: str
    inputs: tuple[View, ...]
    dim: int | None = None

    def __str__(self) -> str:
        along = "" if self.dim is None else f"({self.dim})"
        return f"{self.operation}{along} of {' by '.join(map(str, self.inputs))}"

    def sides(self, device: str) -> Pair:
        """Ours, and PyTorch's."""
        x, *others = (view.make(device) for view in self.inputs)
        if self.operation == "matmul":
            return partial(st.matmul, x, *others), partial(torch.matmul, x, *others)
        if self.operation == "linear":
            return partial(st.linear, x, others[0]), partial(functional.linear, x, others[0])
        if self.dim is not None:
            renamed: dict[str, Callable[[Tensor, int], Tensor]] = {
                "max": torch.amax,
                "min": torch.amin,
                "amax": lambda x, dim: x.abs().amax(dim),
            }
            theirs = renamed.get(self.operation) or getattr(torch, self.operation)
            return partial(getattr(st, self.operation), x, self.dim), partial(theirs, x, self.dim)
        if self.operation == "cross_entropy":
            targets = torch.randint(x.shape[1], x.shape[:1], device=device)
            return partial(st.cross_entropy, x, targets), partial(
                functional.cross_entropy, x, targets, reduction="none"
            )
        if self.operation == "quantize":
            return partial(st.quantize, x, "row"), partial(their_quantize, x)
        gain = torch.randn(x.shape[-1], device=device, dtype=x.dtype)
        if self.operation == "rms_norm":
            return partial(st.rms_norm, x, gain, EPS), partial(functional.rms_norm, x, gain.shape, gain, EPS)
        return partial(st.layer_norm, x, gain, gain), partial(functional.layer_norm, x, gain.shape, gain, gain)


# Corners that a draw seldom reaches: short middle dimensions, narrow columns, and batches of tiny products.
CORNERS = (
    Call("sum", (View((8192, 8, 4096)),), 1),
    Call("sum", (View((131072, 8, 49)),), 1),
    Call("sum", (View((2000000, 31)),), 0),
    Call("matmul", (View((1024, 1, 128)), View((1024, 128, 4097)))),
    Call("matmul", (View((1000000, 4, 4)), View((1000000, 4, 4)))),
)


def _draw_sizes(dice: random.Random, count: int, product: float) -> list[int]:
    """Sizes with about this product, shared out at random. Half of the large ones are multiples of 8."""
    cuts = [0, *sorted(dice.random() for _ in range(count - 1)), 1]
    sizes = [round(product ** (end - start)) for start, end in zip(cuts, cuts[1:], strict=False)]
    return [size // 8 * 8 if size > 8 and dice.random() < 0.5 else size for size in sizes]


def _draw_view(dice: random.Random, *shape: int) -> View:
    return View(shape, dice.choice(("dense", "dense", "transposed", "sliced")))


def draw_call(dice: random.Random, operation: str, most_elements: int) -> Call:
    """The largest tensor has from a 64th of `most_elements` to about all of them."""
    elements = most_elements / 64 ** dice.random()
    if operation in ALONG_ANY:
        shape = _draw_sizes(dice, dice.choice((2, 3, 4)), elements)
        return Call(operation, (_draw_view(dice, *shape),), dice.randrange(len(shape)))
    if operation in ALONG_LAST:
        rank = dice.choice((2, 3)) if operation.endswith("norm") else 2
        return Call(operation, (_draw_view(dice, *_draw_sizes(dice, rank, elements)),))
    is_batched = operation == "matmul" and dice.random() < 0.7
    while True:
        *batch, m, n, k = _draw_sizes(dice, 4 if is_batched else 3, elements ** dice.uniform(1, 1.4))
        if math.prod(batch) * max(m * k, n * k, m * n) <= most_elements:
            second = (n, k) if operation == "linear" else (*batch, k, n)
            return Call(operation, (_draw_view(dice, *batch, m, k), _draw_view(dice, *second)))
