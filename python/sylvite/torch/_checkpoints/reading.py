"""Finds a checkpoint's quantized weights, checks them against the model, and reads them as they are."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from sylvite.torch._checkpoints.configs import Form, NoKernelError
from sylvite.torch._checkpoints.tensors import SUFFIXES, fp8_scales, parted_at, publish, respread, stem_of, unpublish
from sylvite.torch._conversion.forms import Forms
from sylvite.torch._conversion.schemes import SIXTEEN_BIT, Fp8, Scheme, Stored, layout

# What checkpoints call an expert's gate, up and down projections.
EXPERT_LAYERS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))

_TYPES = {
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I32": torch.int32,
    "I64": torch.int64,
}
_FLOATS = (torch.bfloat16, torch.float16, torch.float32)
_E8M0 = (torch.uint8, torch.float8_e8m0fnu)
# Inputs are always quantized by scales of their own, so a checkpoint's fixed ones go unused.
_UNUSED = re.compile(r"(bias|input_(global_)?scale|input_zero_point|activation_scale)$")


class Checkpoint:
    """Its tensors, by the names that they would have in the model."""

    def __init__(self, paths: list[str], rename: Callable[[list[str]], list[str]]) -> None:
        files: dict[str, Any] = {}
        for path in paths:
            try:
                file: Any = safe_open(path, "pt")
            except SafetensorError as error:
                raise ValueError(f"{path} is damaged or cut short: {error}") from None
            files |= dict.fromkeys(file.keys(), file)
        self.keys = dict(zip(rename(list(files)), files, strict=True))  # As the files spell them.
        self._files = files
        self._in_module: dict[str, list[str]] = {}
        for name in self.keys:
            self._in_module.setdefault(name.rpartition(".")[0], []).append(name)

    def header(self, name: str) -> tuple[torch.dtype | str, list[int]]:
        piece = self._files[self.keys[name]].get_slice(self.keys[name])
        return _TYPES.get(piece.get_dtype(), piece.get_dtype()), piece.get_shape()

    def tensor(self, name: str) -> Tensor:
        read: Tensor = self._files[self.keys[name]].get_tensor(self.keys[name])
        return read

    def names_from(self, weight: str) -> list[str]:
        """The weight's own name, and those with a suffix."""
        names = self._in_module.get(weight.rpartition(".")[0], [])
        return [
            name for name in names if (name == weight or name.startswith(weight + "_")) and not _UNUSED.search(name)
        ]

    def is_quantized(self, weight: str) -> bool:
        is_narrow = weight in self.keys and self.header(weight)[0] in (torch.float8_e4m3fn, torch.float8_e5m2)
        return is_narrow or any(weight + suffix in self.keys for suffix in SUFFIXES)

    def quantized_weights(self) -> list[str]:
        return [stem for stem in dict.fromkeys(map(stem_of, self.keys)) if self.is_quantized(stem)]


class Pieces(NamedTuple):
    """The checkpoint's weights that make one of the model's: for each expert, those whose rows follow one another."""

    names: list[list[str]]
    shape: tuple[int, ...]  # Of each.


class Source:
    """Where a module's quantized weights are. Making one checks all but their values."""

    def __init__(
        self, checkpoint: Checkpoint, method: str, forms: list[Form], pieces: dict[str, Pieces], dtype: torch.dtype
    ) -> None:
        self.checkpoint, self.method, self.pieces = checkpoint, method, pieces
        first = next(iter(pieces.values()))
        scales = first.names[0][0] + "_scale"
        held = checkpoint.header(scales)[0] if scales in checkpoint.keys else None
        self.dtype = next((each for each in SIXTEEN_BIT if each == held), dtype)  # It gives int4's scales theirs.
        faults = [self._faults(form.stored) for form in forms]
        if all(faults):
            raise ValueError(
                min(faults, key=len)[0] if faults else f"{scales} is there, but no scheme is in the config"
            )
        self.stored_scheme, self.scheme = forms[faults.index([])]
        if len(first.names[0]) > 1:
            self.scheme = parted_at(self.scheme, first.shape[0])

    def weights(self) -> list[str]:
        return [name for pieces in self.pieces.values() for expert in pieces.names for name in expert]

    def read(self, weight_name: str) -> Stored:
        names, shape = self.pieces[weight_name]
        likes = layout(self.stored_scheme, shape, self.dtype)
        experts = [[self._read(name, shape, likes) for name in expert] for expert in names]
        if weight_name == "weight" or len(shape) == 3:
            return tuple(part.contiguous() for part in experts[0][0])
        joined = [[torch.cat(parts) for parts in zip(*expert, strict=True)] for expert in experts]
        return tuple(torch.stack(parts) for parts in zip(*joined, strict=True))

    def _read(self, weight: str, shape: tuple[int, ...], likes: Stored) -> Stored:
        published = {
            name.removeprefix(weight): self.checkpoint.tensor(name) for name in self.checkpoint.names_from(weight)
        }
        for suffix, values in published.items():
            if fault := self._fault_in(suffix, values, shape):
                raise ValueError(f"{self.checkpoint.keys[weight + suffix]} {fault}")
        return respread(unpublish(self.stored_scheme, published, likes), self.stored_scheme, self.scheme)

    def _fault_in(self, suffix: str, values: Tensor, shape: tuple[int, ...]) -> str | None:
        if suffix == "_shape" and values.tolist() != list(shape):
            return f"is {values.tolist()}, but the model's weight is {list(shape)}"
        if suffix == "_zero_point" and isinstance(self.scheme, Fp8) and values.float().any():
            return "is not all 0, but FP8 weights must be symmetric"
        if suffix.startswith("_scale") and not fp8_scales(values).isfinite().all():
            return "holds NaN or infinity, but scales must be finite"
        return None

    def _faults(self, scheme: Scheme) -> list[str]:
        """Those of the first weight that has any."""
        for names, shape in self.pieces.values():
            wanted = publish(self.method, scheme, layout(scheme, shape, self.dtype), shape[-1])
            for weight in (name for expert in names for name in expert):
                if faults := self._faults_of(
                    weight, scheme, {weight + suffix: like for suffix, like in wanted.items()}
                ):
                    return faults
        return []

    def _faults_of(self, weight: str, scheme: Scheme, wanted: dict[str, Tensor]) -> list[str]:
        checkpoint, faults = self.checkpoint, []
        what = f"a weight in {scheme.title} with {scheme}"
        for name, like in wanted.items():
            if name not in checkpoint.keys:
                faults.append(f"{name} is not in the checkpoint, but {what} needs it")
                continue
            (dtype, shape), dtypes = checkpoint.header(name), _accepted_types(name.removeprefix(weight), scheme, like)
            if dtype not in dtypes:
                faults.append(
                    f"{checkpoint.keys[name]} is {dtype}, but must be {' or '.join(map(str, dtypes))}, for {what}"
                )
            if _squeezed(shape) != _squeezed(like.shape):
                faults.append(
                    f"{checkpoint.keys[name]} has the shape {shape}, but must have {list(like.shape)}, for {what}"
                )
        allowed = {*wanted, weight + "_zero_point"} if isinstance(scheme, Fp8) else wanted
        unknown = [checkpoint.keys[name] for name in checkpoint.names_from(weight) if name not in allowed]
        return faults + [f"{name} is in the checkpoint, but is no part of {what}" for name in unknown]


def pieces_of(checkpoint: Checkpoint, name: str, module: nn.Module, forms: Forms) -> dict[str, Pieces] | None:
    """For each of the module's weights. None if the checkpoint has them unquantized."""
    kind = forms.fp8
    shapes = {weight: tuple(kind.oriented(module, weight).shape) for weight in kind.weight_names}
    layouts = [{weight: Pieces([[f"{name}.{weight}"]], shape) for weight, shape in shapes.items()}]
    for gate, up, down in EXPERT_LAYERS if forms.is_experts else ():
        count, rows, columns = shapes["gate_up_proj"]

        def names(*layers: str, count: int = count) -> list[list[str]]:
            return [[f"{name}.{expert}.{layer}.weight" for layer in layers] for expert in range(count)]

        layouts.append(
            {
                "gate_up_proj": Pieces(names(gate, up), (rows // 2, columns)),
                "down_proj": Pieces(names(down), shapes["down_proj"][1:]),
            }
        )
    for found in layouts:
        weights = [weight for pieces in found.values() for expert in pieces.names for weight in expert]
        if any(map(checkpoint.is_quantized, weights)):
            if len(weights) > len(found) and getattr(module, "has_bias", False):
                raise NoKernelError(f"{weights[0]} is of an expert with a bias, and is not stacked")
            return found
    return None


def _accepted_types(suffix: str, scheme: Scheme, like: Tensor) -> tuple[torch.dtype, ...]:
    if suffix == "_shape":
        return torch.int64, torch.int32
    if not suffix.startswith("_scale"):
        return (like.dtype,)
    if isinstance(scheme, Fp8):
        return *_FLOATS, *_E8M0
    return _FLOATS if scheme.format == "int4" else _E8M0


def _squeezed(shape: Any) -> list[int]:
    """One scale may be [], [1] or [1, 1], and a column of them [N] or [N, 1]."""
    sizes = list(shape)
    while sizes and sizes[-1] == 1:
        sizes.pop()
    return sizes
