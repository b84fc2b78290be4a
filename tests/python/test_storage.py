"""A tensor whose storage was freed or shrunk raises, whichever argument it is and whichever way the call goes."""

import pytest
import torch

import sylvite.torch as st

BF16, E4M3, FP32 = torch.bfloat16, torch.float8_e4m3fn, torch.float32
HIGH = (2, 1, 1, 1, 1, 1, 1, 3)

# A function, the shape of each tensor with its type if that is not BF16, and the other arguments.
CALLS = {
    "matmul": (st.matmul, {"a": (3, 8), "b": (8, 4)}, {}),
    "matmul of vectors": (st.matmul, {"a": (8,), "b": (8,)}, {}),
    "matmul of many batches": (st.matmul, {"a": (2, 1, 2, 3, 8), "b": (2, 1, 8, 4)}, {}),
    "linear": (st.linear, {"x": (2, 3, 8), "weight": (4, 8), "bias": (4,), "residual": (2, 3, 4)}, {}),
    "linear by a vector": (st.linear, {"x": (3, 8), "weight": (8,), "bias": (), "residual": (3,)}, {}),
    "gated_linear": (
        st.gated_linear,
        {"x": (2, 3, 8, E4M3), "weight": (4, 8, E4M3), "scale_x": (6, 1, FP32), "scale_weight": (4, 1, FP32)},
        {},
    ),
    "scaled_mm": (
        st.scaled_mm,
        {"a": (3, 8, E4M3), "b": (8, 4, E4M3), "scale_a": (3, FP32), "scale_b": (4, FP32), "bias": (2, 2)}
        | {"scale_result": (1, FP32)},
        {},
    ),
    "softmax": (st.softmax, {"x": (2, 3, 4, 5)}, {}),
    "softmax of rank 9": (st.log_softmax, {"x": (*HIGH, 5)}, {}),
    "cross_entropy": (st.cross_entropy, {"logits": (2, 3, 8), "targets": (2, 3, torch.int64)}, {}),
    "cross_entropy of int32": (st.cross_entropy, {"logits": (*HIGH, 8), "targets": (*HIGH, torch.int32)}, {}),
    "linear_cross_entropy": (
        st.linear_cross_entropy,
        {"x": (2, 3, 8), "weight": (4, 8), "targets": (2, 3, torch.int64)},
        {},
    ),
    "sum": (st.sum, {"x": (2, 3, 4, 5)}, {}),
    "sum along one": (st.sum, {"x": (2, 3, 4, 5)}, {"dim": 3}),
    "sum over two": (st.sum, {"x": (2, 3, 4, 5)}, {"dim": (0, 2)}),
    "layer_norm": (st.layer_norm, {"x": (2, 3, 8), "weight": (8,), "bias": (8,)}, {}),
    "layer_norm over two": (st.layer_norm, {"x": (2, 3, 8), "weight": (3, 8), "bias": (3, 8)}, {}),
    "quantize": (st.quantize, {"x": (2, 3, 8)}, {"granularity": "row"}),
    "rms_norm_quantize": (st.rms_norm_quantize, {"x": (2, 3, 8), "weight": (8,)}, {"eps": 1, "granularity": "row"}),
    "dequantize": (st.dequantize, {"values": (2, 3, 8, E4M3), "scales": (6, 1, FP32)}, {}),
}


def make(device, description, layout):
    """Its last element is the last of its storage."""
    dtype = next((each for each in description if isinstance(each, torch.dtype)), BF16)
    shape = torch.Size(each for each in description if isinstance(each, int))
    if layout == "scattered":  # No two dimensions merge, so many calls copy it first.
        x = torch.ones([size + 1 for size in shape], device=device).to(dtype)
        return x[(slice(1, None),) * len(shape)]
    offset = 0 if layout == "whole" else 64
    x = torch.ones(offset + shape.numel(), device=device).to(dtype)[offset:].view(shape)
    if layout == "negated" and dtype.itemsize > 1:  # The dispatcher copies it first.
        return x._neg_view()
    return x.requires_grad_(layout == "trained" and dtype.is_floating_point)


@pytest.mark.parametrize("layout", ["whole", "offset", "scattered", "negated", "trained"])
@pytest.mark.parametrize("call", CALLS)
def test_every_argument_is_checked(device, call, layout):
    function, descriptions, others = CALLS[call]
    tensors = {name: make(device, description, layout) for name, description in descriptions.items()}
    function(**tensors, **others)
    for name, description in descriptions.items():
        broken = make(device, description, layout)
        for size in (broken.untyped_storage().nbytes() - 1, 0):
            broken.untyped_storage().resize_(size)
            with pytest.raises(ValueError, match=f"^{name}'s storage has {size} bytes, but its elements need"):
                function(**(tensors | {name: broken}), **others)


def test_a_weight_that_is_freed_and_gathered_again(whole):
    x, weight = whole(3, 8).requires_grad_(), whole(4, 8)
    values, storage = weight.clone(), weight.untyped_storage()
    out = st.linear(x, weight).sum()
    storage.resize_(0)
    with pytest.raises(ValueError, match="storage has 0 bytes"):
        out.backward(retain_graph=True)
    storage.resize_(values.nbytes).copy_(values.untyped_storage())
    out.backward()
    assert torch.equal(x.grad, values.sum(0).expand(3, 8))


def test_a_compiled_call_is_checked(whole):
    x, function = whole(3, 8), torch.compile(lambda x: st.softmax(x), fullgraph=True, backend="aot_eager")
    function(x)
    with torch.no_grad():
        function(x)
    x.untyped_storage().resize_(2)
    with pytest.raises(ValueError, match="^x's storage has 2 bytes"):
        function(x)
    with torch.no_grad(), pytest.raises((ValueError, RuntimeError), match="^Bad argument: x's storage has 2 bytes"):
        function(x)


def test_an_empty_tensor_needs_no_storage(whole):
    x = whole(4, 8)[4:]
    x.untyped_storage().resize_(0)
    assert st.sum(x, 0).tolist() == [0] * 8
