"""Tells DTensor along which dimensions an operator can work on each rank's part alone."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from sylvite.torch._tracing import assume_constant_result

# For the result and then each argument, a letter for each of the last dimensions. Dimensions with one letter are
# sharded together; "k" is summed over, and "." stays whole. Earlier dimensions are batches, which broadcast.
_Letters = Sequence[str]
_GROUPED: dict[tuple[int, int], _Letters] = {
    (2, 3): (".n", ".k", ".kn", "."),
    (3, 2): ("m.", ".mk", "k.", "."),
    (2, 2): (".mn", "m.", ".n", "."),
    (3, 3): ("mn", "mk", "kn"),
}
_is_registered = False


def _linear(_x: Any, _weight: Any, bias: Any, activation: int, residual: Any, *_: object) -> _Letters:
    k = "k" if activation == 0 and bias is None and residual is None else "."
    return "n", k, "n" + k, "n", "", "n"


def _linear_4bit(*arguments: Any) -> _Letters:
    _, k, weight, *rest = _linear(None, None, *arguments[5:])
    return "n", k, weight, weight, weight, "", *rest


def _scaled_mm(
    _a: Any, _b: Any, scale_a: Any, scale_b: Any, bias: Any, _scale: Any, dtype: torch.dtype, *_: object
) -> _Letters:
    k = "k" if bias is None and dtype.itemsize > 1 else "."
    of_a, of_b = getattr(scale_a, "ndim", 0) == 2, getattr(scale_b, "ndim", 0) == 2
    return "mn", "m" + k, k + "n", "m" + k if of_a else "m", k + "n" if of_b else "n", "n", ""


def _gated(x: Any, *arguments: Any) -> _Letters:
    """A part of the weight would not hold the gate's rows and then the up projection's."""
    is_fp8 = x.tensor_meta.dtype.itemsize == 1  # Its scales have one dimension for all its leading ones.
    rows = "." * x.ndim if is_fp8 else "."
    return rows, rows, *[".."] * len(arguments)


def _softmax(x: Any, dim: int, *_: object) -> _Letters:
    return ["".join("." if each == dim else str(each) for each in range(x.ndim))] * 2


def _norm(_x: Any, _weight: Any, _bias: Any, _eps: float, row_rank: int, *_: object) -> _Letters:
    return ["." * row_rank] * 4


_LETTERS: dict[str, Callable[..., _Letters]] = {
    "matmul": lambda *_: ("mn", "mk", "kn"),
    "linear": _linear,
    "linear_4bit": _linear_4bit,
    "scaled_mm": _scaled_mm,
    "grouped_mm": lambda a, b, *_: _GROUPED[a.ndim, b.ndim],
    "gated_linear": _gated,
    "gated_linear_4bit": _gated,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "rms_norm": _norm,
    "layer_norm": _norm,
}


@assume_constant_result
def register_sharding_rules() -> bool:
    """Whether it did so now. It waits until a DTensor is seen, since the imports take a second."""
    global _is_registered
    if _is_registered or "torch.distributed.tensor" not in sys.modules:
        return False
    from torch.distributed.tensor.experimental import register_sharding

    for name, letters in _LETTERS.items():
        overloads = [getattr(space, name).default for space in (torch.ops.sylvite, torch.ops.sylvite_kernels)]
        register_sharding(overloads)(partial(_strategies, letters))
    _is_registered = True
    return True


def _strategies(letters_of: Callable[..., _Letters], *arguments: Any) -> list[tuple[list[Any], list[Any]]]:
    """Each is the result's placement and the arguments', on one dimension of the mesh."""
    from torch.distributed.tensor import Partial, Replicate, Shard

    of_result, *of_arguments = letters_of(*arguments)
    # For each tensor, the dimension that has each label. A batch's label is how far it is from the letters.
    dims = {
        index: _labelled(x.ndim, letters)
        for index, (x, letters) in enumerate(zip(arguments, of_arguments, strict=False))
        if hasattr(x, "placements")
    }
    batches = max((-label for own in dims.values() for label in own if isinstance(label, int)), default=0)
    of_out = _labelled(batches + len(of_result), of_result)
    strategies: list[tuple[list[Any], list[Any]]] = []
    for label in (None, *of_out, "k"):
        sizes = {index: arguments[index].shape[own[label]] for index, own in dims.items() if label in own}
        if label is not None and not _are_cut_alike(list(sizes.values()), arguments[0].mesh.size()):
            continue
        placements = [
            None if index not in dims else Shard(dims[index][label]) if sizes.get(index, 1) > 1 else Replicate()
            for index in range(len(arguments))
        ]
        strategies.append(
            ([Replicate() if label is None else Partial() if label == "k" else Shard(of_out[label])], placements)
        )
    return strategies


def _labelled(rank: int, letters: str) -> dict[Any, int]:
    labels: list[Any] = [*range(len(letters) - rank, 0), *letters[max(len(letters) - rank, 0) :]]
    return {label: dim for dim, label in enumerate(labels) if label != "."}


def _are_cut_alike(sizes: list[int], ranks: int) -> bool:
    """A size that is smaller than the rest counts blocks of scales, or pairs of codes. Each rank needs whole ones."""
    largest = max(sizes, default=0)
    return largest > 1 and all(
        size in (1, largest) or (size % ranks == 0 and largest % size == 0 and (largest // size).bit_count() == 1)
        for size in sizes
    )
