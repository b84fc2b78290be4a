"""Pointwise and reduction graphs of open models, as their authors write them."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

WIDTHS = (768, 1024, 2048, 3072, 3584, 4096, 5120, 8192)
INNER_WIDTHS = (3072, 4096, 8192, 11008, 14336, 18944)
VOCABULARIES = (32000, 50257, 128256, 151936, 262144)


@dataclass
class Inputs:
    """Makes one call's tensors. `rows` is the traffic's size, and the model's sizes come from `sizes`."""

    rows: int
    sizes: random.Random
    dtype: torch.dtype
    device: str

    def pick(self, choices: tuple[Any, ...]) -> Any:
        return self.sizes.choice(choices)

    def normal(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.randn(shape, dtype=dtype or self.dtype, device=self.device)

    def below(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, device=self.device)

    def hidden(self, matrices: int, vectors: int, widths: tuple[int, ...] = WIDTHS) -> list[Tensor]:
        width = self.pick(widths)
        return [
            *(self.normal(self.rows, width) for _ in range(matrices)),
            *(self.normal(width) for _ in range(vectors)),
        ]

    def logits(self) -> Tensor:
        return self.normal(-(-self.rows // 8), self.pick(VOCABULARIES)) * 4

    def maps(self, choices: tuple[tuple[int, int], ...], tensors: int, vectors: int) -> list[Tensor]:
        channels, side = self.pick(choices)
        images = [self.normal(-(-self.rows // 64), channels, side, side) for _ in range(tensors)]
        return [*images, *(self.normal(channels).abs() + 0.5 for _ in range(vectors))]


@dataclass(frozen=True)
class Graph:
    function: Callable[..., Any]
    make: Callable[[Inputs], list[Tensor]]


GRAPHS: dict[str, Graph] = {}


def graph(make: Callable[[Inputs], list[Tensor]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        GRAPHS[function.__name__] = Graph(function, make)
        return function

    return register


def check(compiled: Callable[..., Any], function: Callable[..., Any], inputs: list[Tensor]) -> None:
    """Each element must be as close to eager float64 as eager is in its own type, or within a few roundings."""

    def results_of(side: Callable[..., Any], is_exact: bool = False) -> tuple[Tensor, ...]:
        results = side(*(x.double() if is_exact and x.is_floating_point() else x.clone() for x in inputs))
        return results if isinstance(results, tuple) else (results,)

    for ours, eager, exact in zip(results_of(compiled), results_of(function), results_of(function, True), strict=True):
        assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape)
        if not ours.is_floating_point():
            torch.testing.assert_close(ours, eager)
            continue
        slack = 4 * (eager.double() - exact).nan_to_num(0, 0, 0).abs().max().item()
        rounding = max(2 * torch.finfo(ours.dtype).eps, 1e-5)
        torch.testing.assert_close(ours.double(), exact.double(), rtol=rounding, atol=slack, equal_nan=True)


def wide(x: Tensor) -> Tensor:
    """Models say float(), but the float64 reference must stay so."""
    return x if x.dtype == torch.float64 else x.float()


@graph(lambda i: i.hidden(1, 1))
def llama_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return weight * (wide(x) * torch.rsqrt(wide(x).pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


@graph(lambda i: i.hidden(2, 1))
def llama_add_and_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return (total := x + residual), llama_rms_norm(total, weight)


@graph(lambda i: i.hidden(2, 0, INNER_WIDTHS))
def llama_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


@graph(lambda i: [i.normal(i.rows, 2 * i.pick(INNER_WIDTHS))])
def phi_joined_swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return up * F.silu(gate)


@graph(lambda i: [i.normal(1, i.rows, i.pick((16, 32, 64)), 128), i.normal(1, i.rows, 128), i.normal(1, i.rows, 128)])
def llama_rotary(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    q = q.transpose(1, 2)
    return q * cos[:, None] + torch.cat((-q[..., 64:], q[..., :64]), -1) * sin[:, None]


@graph(lambda i: [i.normal(1, 8, i.rows, 128)])
def llama_repeat_kv(keys: Tensor) -> Tensor:
    return keys[:, :, None].expand(-1, -1, 4, -1, -1).reshape(1, 32, -1, 128)


@graph(lambda i: [i.normal(i.rows, i.pick((16, 32, 64)), 128), i.normal(128)])
def qwen_head_norm(q: Tensor, weight: Tensor) -> Tensor:
    result: Tensor = llama_rms_norm(q, weight)
    return result


@graph(lambda i: [i.normal(i.rows, 8, i.pick((2048, 4096))), i.normal(i.rows, 8).abs()])
def qwen_combine_experts(results: Tensor, weights: Tensor) -> Tensor:
    return (results * weights[..., None]).sum(1)


@graph(lambda i: i.hidden(2, 2))
def bert_add_and_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x + residual, x.shape[-1:], weight, bias, 1e-12)


@graph(lambda i: [i.below(30522, i.rows), i.normal(30522, 768), i.normal(i.rows, 768), i.normal(768), i.normal(768)])
def bert_embeddings(ids: Tensor, words: Tensor, positions: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(F.embedding(ids, words) + positions, (768,), weight, bias, 1e-12)


@graph(lambda i: i.hidden(1, 1, INNER_WIDTHS))
def bert_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


@graph(
    lambda i: [
        i.normal(-(-i.rows // 256), 12, (length := i.pick((128, 197, 384, 512))), length),
        i.below(8, -(-i.rows // 256), 1, 1, length) > 0,
    ]
)
def bert_masked_softmax(scores: Tensor, is_kept: Tensor) -> Tensor:
    return torch.softmax((scores / 8).masked_fill(~is_kept, -torch.inf), -1)


@graph(lambda i: [i.normal(-(-i.rows // 32), 128, i.pick((384, 768))), i.below(8, -(-i.rows // 32), 128) > 0])
def minilm_mean_pooling(tokens: Tensor, is_kept: Tensor) -> Tensor:
    mask = is_kept[..., None].to(tokens.dtype)
    return F.normalize((tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9), dim=1)


@graph(lambda i: i.hidden(1, 1, INNER_WIDTHS))
def gpt2_gelu(x: Tensor, bias: Tensor) -> Tensor:
    x = x + bias
    return 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * torch.pow(x, 3))))


@graph(lambda i: [i.logits()])
def sampling_softmax(logits: Tensor) -> Tensor:
    return torch.softmax(wide(logits) / 0.7, -1)


@graph(lambda i: [i.logits()])
def greedy_argmax(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


@graph(lambda i: [(logits := i.logits()), i.below(logits.shape[1], logits.shape[0])])
def gemma_capped_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(30 * torch.tanh(wide(logits) / 30), targets)


@graph(lambda i: [i.normal((batch := -(-i.rows // 256)), 256, 1152), i.normal(batch, 1152), i.normal(batch, 1152)])
def dit_modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(x, (1152,), eps=1e-6) * (1 + scale[:, None]) + shift[:, None]


@graph(lambda i: i.maps(((256, 56), (512, 28), (1024, 14), (2048, 7)), 2, 4))
def resnet_block_end(x: Tensor, skip: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.relu(F.batch_norm(x, mean, variance, weight, bias) + skip)


@graph(lambda i: i.maps(((64, 112),), 1, 0))
def resnet_max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(F.relu(x), 3, 2, 1)


@graph(lambda i: i.maps(((768, 14), (1024, 16)), 1, 1))
def vit_patches(patches: Tensor, bias: Tensor) -> Tensor:
    return (patches.flatten(2).transpose(1, 2) + bias).contiguous()


@graph(lambda i: i.maps(((2048, 7), (672, 14), (240, 28)), 1, 0))
def efficientnet_pool(x: Tensor) -> Tensor:
    return F.silu(x).mean((2, 3))


@graph(lambda i: i.maps(((320, 64), (640, 32), (1280, 16)), 1, 2))
def unet_group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(F.group_norm(x, 32, weight, bias))


@graph(lambda i: i.hidden(1, 0))
def bias_gradient(gradient: Tensor) -> Tensor:
    return gradient.sum(0)


@graph(lambda i: i.hidden(2, 1))
def rms_norm_gradient(gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    scale = torch.rsqrt(wide(x).pow(2).mean(-1, keepdim=True) + 1e-5)
    weighed, normed = wide(gradient) * weight, wide(x) * scale
    return (scale * (weighed - normed * (weighed * normed).mean(-1, keepdim=True))).to(x.dtype)


@graph(lambda i: i.hidden(1, 0))
def gradient_norm(gradient: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(wide(gradient))
    return norm


@graph(lambda i: [each.abs() for each in i.hidden(4, 0)])
def adamw_step(weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mean.lerp_(gradient, 0.1)
    square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    weight.mul_(1 - 1e-4).addcdiv_(mean, square.sqrt() / 0.3 + 1e-8, value=-1e-2)
    return weight, mean, square
