"""Inputs whose attention is known by hand.

Unless a test says otherwise, there is one head of size 64, q is zero, and key j (from 1) has every value j. So a row
gives the mean of the numbers of the keys that it sees.
"""

import math

import pytest
import torch
from conftest import needs_gpu

import sylvite.torch as st


@pytest.fixture(params=[torch.bfloat16, torch.float16])
def like(request, device):
    return {"dtype": request.param, "device": device}


def numbered(like, queries, keys, size=64):
    v = torch.arange(1, keys + 1).to(**like)[:, None].repeat(1, 1, 1, size)
    return torch.zeros(1, 1, queries, size, **like), torch.zeros_like(v), v


def in_pages(x, slots):
    return x.reshape(-1, slots, 1, x.shape[-1])


def one_sequence(like, pages, length):
    table = torch.arange(pages, dtype=torch.int32, device=like["device"])[None]
    return table, torch.tensor([length], dtype=torch.int32, device=like["device"])


def assert_rows(out, wanted, rtol=0.0):
    rows = out.reshape(-1, out.shape[-1]).double().cpu()
    torch.testing.assert_close(rows, torch.tensor(wanted).double()[:, None].expand_as(rows), rtol=rtol, atol=0)


@pytest.mark.parametrize("kind", ["boolean", "narrow", "fp32"])
def test_a_row_with_no_key(like, kind):
    mask = torch.tensor([[True] * 4, [False] * 4], device=like["device"])
    if kind != "boolean":
        mask = torch.where(mask, 0.0, -math.inf).to(like["dtype"] if kind == "narrow" else torch.float32)
    out, lse = st.attention(*numbered(like, 2, 4), mask=mask, return_lse=True)
    assert_rows(out, [2.5, 0])
    assert lse.flatten().tolist() == [pytest.approx(math.log(4), abs=1e-5), -math.inf]


def test_causal_with_unequal_lengths(like):
    assert_rows(st.attention(*numbered(like, 2, 5), causal=True), [2.5, 3])
    assert_rows(st.attention(*numbered(like, 5, 2), causal=True), [0, 0, 0, 1, 1.5])


def test_the_windows_edge(like):
    assert_rows(st.attention(*numbered(like, 8, 8), causal=True, window=4), [1, 1.5, 2, 2.5, 3.5, 4.5, 5.5, 6.5])
    assert_rows(st.attention(*numbered(like, 4, 4), window=2), [1.5, 2, 3, 3.5])
    for window in (2**31 - 1, 2**31, 2**32 + 1, 2**70):
        assert_rows(st.attention(*numbered(like, 2, 4), window=window), [2.5, 2.5])


def test_rubbish_in_unused_slots(like):
    q, k, v = numbered(like, 1, 128)
    k[:, :, 3:] = v[:, :, 3:] = math.nan
    assert_rows(st.paged_attention(q[0], in_pages(k, 128), in_pages(v, 128), *one_sequence(like, 1, 3)), [2])
    assert_rows(st.attention(q, k[:, :, :3], v[:, :, :3]), [2])


def test_rubbish_behind_the_window(like):
    q, k, v = numbered(like, 1, 48)
    k[:, :, :32] = v[:, :, :32] = math.nan
    assert_rows(
        st.paged_attention(q[0], in_pages(k, 16), in_pages(v, 16), *one_sequence(like, 3, 40), window=8), [36.5]
    )


def test_the_soft_caps_place(like):
    assert_rows(st.attention(*numbered(like, 2, 2), causal=True, softcap=1), [1, 1.5])
    q, k, v = numbered(like, 1, 2)
    q[..., 0], k[:, :, 1, 0] = 1, 8
    assert_rows(st.attention(q, k, v, scale=1 / 8, softcap=1), [1.682], rtol=2**-7)


def test_a_head_size_of_80(like):
    q, k, v = numbered(like, 1, 2, 80)
    k[:, :, 1, -16:] = 1
    assert_rows(st.attention(q + 1, k, v), [1.857], rtol=2**-7)


def test_a_scale_of_0_weighs_all_keys_alike(like):
    q, _, v = numbered(like, 4, 4)
    assert_rows(st.attention(q + 1, v, v, scale=0, causal=True), [1, 1.5, 2, 2.5])


@pytest.mark.parametrize("logit", [4.0, 7.0, 200.0, 3072.0])
@pytest.mark.parametrize("place", [0, 300, 1023])
def test_one_logit_far_above_the_rest(like, place, logit):
    q, k, v = numbered(like, 3, 1024)
    q[..., 0], k[..., place, 0] = 1, logit
    v.zero_()[..., place, :] = 1
    with st.batch_invariant():  # So that one block meets the key after many level ones.
        out, lse = st.attention(q, k, v, scale=1.0, return_lse=True)
    others = 1023 * math.exp(-logit)
    assert_rows(out, [1 / (1 + others)] * 3, rtol=2**-7)
    assert lse.flatten().tolist() == pytest.approx([logit + math.log1p(others)] * 3, rel=1e-5)


def test_a_sink_takes_weight_and_counts_in_the_lse(like):
    out, lse = st.attention(*numbered(like, 1, 3), sinks=torch.zeros(1, **like), return_lse=True)
    assert_rows(out, [1.5])
    assert lse.item() == pytest.approx(math.log(4), abs=1e-5)


def test_strides(like):
    packed = numbered(like, 4, 4)
    assert_rows(st.attention(*packed), [2.5] * 4)
    assert_rows(st.attention(*torch.stack(packed, 3).unbind(3)), [2.5] * 4)


@needs_gpu
@pytest.mark.parametrize("table_type", [torch.int32, torch.int64])
def test_lengths_changed_after_capture(table_type):
    like = {"dtype": torch.bfloat16, "device": "cuda"}
    q, k, v = numbered(like, 1, 4096)
    v.zero_()[:, :, -1024:] = 1
    table, lengths = (each.to(table_type) for each in one_sequence(like, 256, 1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = st.paged_attention(q[0], in_pages(k, 16), in_pages(v, 16), table, lengths)
    graph.replay()
    assert_rows(out, [0])
    lengths.fill_(4096)
    graph.replay()
    assert_rows(out, [0.25])


def test_odd_groups_of_heads(like):
    v = torch.arange(1, 5).to(**like)[:, None, None].repeat(1, 1, 8, 64)
    q, wanted = torch.zeros(1, 28, 1, 64, **like), [h // 7 + 1 for h in range(28)]
    assert_rows(st.attention(q, v, v), wanted)
    pages = v.transpose(1, 2)
    assert_rows(st.paged_attention(q[:, :, 0], pages, pages, *one_sequence(like, 1, 8)), wanted)
    with pytest.raises(ValueError, match="2 KV heads must divide q's 3 heads"):
        st.attention(q[:, :3], v[:, :2], v[:, :2])


@pytest.mark.parametrize("window", [None, 300])
def test_batch_invariance(device, window):
    like = {"dtype": torch.bfloat16, "device": device}
    k, v = torch.randn(2, 600, 16, 1, 64).to(**like)
    q = torch.randn(64, 2, 64).to(**like)
    table = torch.randint(600, (64, 500)).to(like["device"])
    lengths = torch.linspace(1, 8000, 64).long().to(like["device"])
    lengths[20] = 1000
    with st.batch_invariant():
        alone = st.paged_attention(q[20:21], k, v, table[20:21, :63], lengths[20:21], window=window)
        beside = st.paged_attention(q, k, v, table, lengths, window=window)
        # As the last of three queries of its sequence.
        offsets = torch.tensor([0, 18, 21, 64], device=like["device"])
        chunked = st.paged_attention(q, k, v, table[19:22], lengths[19:22], offsets, window=window)
    assert alone.isfinite().all() and alone.any()
    assert torch.equal(beside[20], alone[0]) and torch.equal(chunked[20], alone[0])


def test_tables_out_of_range_are_clamped(like):
    q, k, v = numbered(like, 4, 6)
    table = torch.tensor([[-1, 2**32], [1, 1], [1, 1], [2, 0]], device=like["device"])
    lengths = torch.tensor([4, -5, 2**32, 2], device=like["device"])
    out = st.paged_attention(q[0].transpose(0, 1), in_pages(k, 2), in_pages(v, 2), table, lengths)
    assert_rows(out, [3.5, 0, 3.5, 5.5])


def test_tokens_past_the_last_offset_give_0(like):
    q, k, v = numbered(like, 4, 4)
    q[:, :, 2:] = math.nan
    offsets = torch.tensor([0, 2], device=like["device"])
    out = st.paged_attention(q[0].transpose(0, 1), in_pages(k, 4), in_pages(v, 4), *one_sequence(like, 1, 4), offsets)
    assert_rows(out, [2, 2.5, 0, 0])
