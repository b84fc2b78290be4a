"""A quantized weight as each format spells it: tensors whose names are the plain weight's, with a suffix."""

import torch
from torch import Tensor
from torch.nn import functional

from sylvite.torch._checkpoints.configs import FP8, MXFP4
from sylvite.torch._conversion.schemes import FourBit, Fp8, Scheme, Stored

BySuffix = dict[str, Tensor]

SUFFIXES = ("_scale_inv", "_scale", "_packed", "_blocks", "_scales")  # One of these marks a quantized weight.

_NIBBLES_IN_WORD = 8


def stem_of(name: str) -> str:
    """The name of the plain weight that a tensor is part of, or else its own."""
    suffix = next(filter(name.endswith, (*SUFFIXES, "_zero_point", "_shape")), "")
    return name.removesuffix(suffix) if name.removesuffix(suffix).endswith(("weight", "_proj")) else name


def publish(method: str, scheme: Scheme, stored: Stored, columns: int) -> BySuffix:
    codes, scales, *zeros = stored
    if isinstance(scheme, Fp8):
        scales = scales.view(torch.float32)
        if scheme.granularity == "tensor":
            scales = scales.squeeze(-1)
        return {"": codes.view(torch.float8_e4m3fn), "_scale_inv" if method == FP8 else "_scale": scales}
    if method == MXFP4:
        return {"_blocks": torch.unflatten(_padded(codes, 16), -1, (-1, 16)), "_scales": scales}
    if scheme.format == "mxfp4":
        return {"_packed": codes, "_scale": scales}
    published = {"_packed": _words(codes), "_scale": scales, "_shape": torch.tensor([*codes.shape[:-1], columns])}
    if zeros:  # They are packed down the rows.
        nibbles = _padded(zeros[0].mT & 15, _NIBBLES_IN_WORD)
        published["_zero_point"] = _words(nibbles[..., ::2] | nibbles[..., 1::2] << 4).mT
    return published


def unpublish(scheme: Scheme, published: BySuffix, likes: Stored) -> Stored:
    """`likes` have the shapes and types that the result must have."""
    scales = next(published[suffix] for suffix in ("_scale_inv", "_scale", "_scales") if suffix in published)
    if isinstance(scheme, Fp8):
        return published[""].view(torch.uint8), fp8_scales(scales).reshape(likes[1].shape).view(torch.int32)
    codes = published["_blocks"].flatten(-2) if "_blocks" in published else published["_packed"].view(torch.uint8)
    stored = (
        codes[..., : likes[0].shape[-1]],
        scales.to(likes[1].dtype) if scheme.format == "int4" else scales.view(torch.uint8),
    )
    if not scheme.has_zeros:
        return stored
    pairs = published["_zero_point"].mT.flatten().view(torch.uint8)
    nibbles = torch.stack([pairs & 15, pairs >> 4], -1).view(*scales.mT.shape[:-1], -1)
    return *stored, nibbles[..., : scales.shape[-2]].mT


def fp8_scales(scales: Tensor) -> Tensor:
    """In FP32, from any floating type, or e8m0's bytes."""
    return (scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales).float()


def respread(stored: Stored, scheme: Scheme, finer: Scheme) -> Stored:
    """The same weight under `finer`, which has a scale for each row, or is `scheme`."""
    if finer == scheme:
        return stored
    codes, scales = stored
    rows = codes.shape[-2]
    return codes, scales.repeat_interleave(scheme.block[0] or rows, -2)[..., :rows, :]


def parted_at(scheme: Scheme, rows: int) -> Scheme:
    """`scheme`, or a finer one, such that no scale covers rows on both sides of row `rows`."""
    if isinstance(scheme, FourBit) or (scheme.block[0] and rows % scheme.block[0] == 0):
        return scheme
    return scheme._replace(granularity="row" if scheme.granularity == "tensor" else "1x128")


def _padded(x: Tensor, multiple: int) -> Tensor:
    return functional.pad(x, (0, -x.shape[-1] % multiple))


def _words(octets: Tensor) -> Tensor:
    padded = _padded(octets, 4)
    return padded.flatten().view(torch.int32).view(*padded.shape[:-1], -1)
