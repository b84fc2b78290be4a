"""The layers of experts that the benchmarks draw from, and their tokens' choices."""

from typing import NamedTuple

import torch
from torch import Tensor


class Model(NamedTuple):
    experts: int
    chosen: int
    width: int
    inner: int

    def __str__(self) -> str:
        return ", ".join(map(str, self))


MODELS = (
    Model(128, 8, 2048, 768),
    Model(8, 2, 4096, 14336),
    Model(32, 8, 7168, 2048),
    Model(64, 6, 2048, 1408),
    Model(32, 4, 2880, 2880),
    Model(64, 8, 2048, 1024),
    Model(16, 2, 4096, 6400),
)
BANDS = ((1, 1), (2, 64), (65, 512), (513, 1536), (1537, 8192))  # Of tokens.
FEW_TOKENS = 64


def band_name(low: int, high: int) -> str:
    return str(low) if low == high else f"{low} to {high}"


def draw_ids(model: Model, tokens: int, is_skewed: bool) -> Tensor:
    """If skewed, the nth most popular expert is drawn 1/n as often as the first."""
    popularity = 1 / (torch.randperm(model.experts, device="cuda") + 1.0) ** int(is_skewed)
    return torch.multinomial(popularity.expand(tokens, -1), model.chosen)


def draw_routings(model: Model, tokens: int, is_skewed: bool) -> list[Tensor]:
    """A few tokens have several, to take in turn, so that they do not find their weights in L2."""
    return [draw_ids(model, tokens, is_skewed) for _ in range(8 if tokens == 1 else 4 if tokens <= FEW_TOKENS else 1)]


def group_ends(model: Model, ids: Tensor) -> Tensor:
    return ids.flatten().bincount(minlength=model.experts).cumsum(0, dtype=torch.int32)
