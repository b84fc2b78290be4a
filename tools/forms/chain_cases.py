"""The forms that are chains, each beside compiled FlexAttention, whose block mask is made beforehand and not timed."""

from collections.abc import Callable
from functools import cache

import torch
from form_cases import Case, Draw, Expected, Peer
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

SIZE = 128
Rule = Callable[..., Tensor]


@cache
def compiled_flex() -> Callable[..., object]:
    return torch.compile(flex_attention, dynamic=False)


def draw_heads(draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
    """The first large shape is a round one."""
    if draw.small:
        batch, kv_heads, group, length = (*(draw.random.randint(1, most) for most in (3, 2, 7)), 3 * draw.edge())
    else:
        batch, kv_heads, group, length = 4, 8, 4, draw.random.randint(1500, 8000) if draw.index else 4096
    q, k, v = (draw.normal(batch, heads, length, SIZE) for heads in (kv_heads * group, kv_heads, kv_heads))
    return q, k, v


def attention_case(draw: Draw, inputs: list[Tensor], is_visible: Rule, biased: Rule | None) -> Case:
    """The rules are FlexAttention's. Float64 checks the first and last heads of a large shape."""
    q, k, v = inputs[:3]
    batch, heads, length, _ = q.shape
    out, checked = torch.empty_like(q), slice(None, None, 1 if draw.small else heads - 1)

    def expected() -> list[Expected]:
        found = []
        h, i = torch.arange(heads, device=q.device)[checked], torch.arange(length, device=q.device)
        kv_heads = h // (heads // k.shape[1])
        for b in range(batch):
            place = b, h[:, None, None], i[:, None], i
            scores = q[b, h].double() @ k[b, kv_heads].double().mT * SIZE**-0.5
            scores = biased(scores, *place) if biased else scores
            weights = scores.masked_fill(~is_visible(*place), -torch.inf).softmax(-1)
            values = v[b, kv_heads].double()
            found.append(Expected(out[b, checked], weights @ values, 2**-8 * weights @ values.abs()))
        return found

    peers = {}
    if not draw.small:
        blocks = create_block_mask(is_visible, batch, None, length, length, device=draw.device)
        peers["flex"] = Peer(lambda *qkv: compiled_flex()(*qkv, biased, blocks, enable_gqa=True), [q, k, v])
    return Case("x".join(map(str, q.shape)), [*inputs], [out], expected, peers)


def alibi(draw: Draw) -> Case:
    q, k, v = draw_heads(draw)
    slopes = 2 ** (-8 * torch.arange(1, q.shape[1] + 1, device=draw.device) / q.shape[1])
    return attention_case(
        draw, [q, k, v, slopes], lambda _b, _h, i, j: j <= i, lambda score, _b, h, i, j: score + slopes[h] * (j - i)
    )


def documents(draw: Draw) -> Case:
    """A sequence has about five."""
    q, k, v = draw_heads(draw)
    batch, _, length, _ = q.shape
    document = (torch.rand(batch, length, device=draw.device) < 4 / length).cumsum(1).int()
    return attention_case(
        draw, [q, k, v, document], lambda b, _h, i, j: (j <= i) & (document[b, i] == document[b, j]), None
    )


CHAINS: dict[str, Callable[[Draw], Case]] = {"alibi": alibi, "documents": documents}
