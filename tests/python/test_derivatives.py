"""Derivatives in each of PyTorch's modes: those that there are against float64, and every other operator's refusal."""

import warnings

import pytest
import test_results
import torch
from test_integration import Recorder
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import sylvite.torch as st

E4M3 = torch.float8_e4m3fn
ACTIVATIONS = test_results.ACTIVATIONS | {"silu": lambda x: x * x.sigmoid()}  # PyTorch's own lacks some modes.

pytestmark = pytest.mark.filterwarnings(
    "ignore:There is a performance drop", "ignore:`torch.jit.*` is deprecated", "ignore::torch.jit.TracerWarning"
)


def direction(x):
    """Values that differ from element to element, and that are the same in every type."""
    return (torch.arange(x.numel(), device=x.device) % 5 - 1.5).div(2).view(x.shape).to(x.dtype)


def directions(inputs):
    return tuple(direction(x) for x in inputs)


def loss_of(function):
    def loss(*inputs):
        out = function(*inputs)
        return (out * (out + direction(out))).sum() / 8

    return loss


def every(inputs):
    return tuple(range(len(inputs)))


def leaves(inputs):
    return [x.detach().requires_grad_() for x in inputs]


def backward(function, *inputs):
    inputs = leaves(inputs)
    return torch.autograd.grad(loss_of(function)(*inputs), inputs, materialize_grads=True)


def double_backward(function, *inputs):
    inputs = leaves(inputs)
    gradients = torch.autograd.grad(loss_of(function)(*inputs), inputs, create_graph=True)
    return torch.autograd.grad(gradients, inputs, directions(inputs))


def batched_backward(function, *inputs):
    inputs = leaves(inputs)
    out = function(*inputs)
    return torch.autograd.grad(out, inputs, torch.stack([direction(out), 1 - direction(out)]), is_grads_batched=True)


def dual(function, *inputs):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(*(forward_ad.make_dual(x, direction(x)) for x in inputs))).tangent


def dual_without_grad(function, *inputs):
    with torch.no_grad():
        return dual(function, *inputs)


def dual_of_backward(function, *inputs):
    with forward_ad.dual_level():
        inputs = [forward_ad.make_dual(x, direction(x)) for x in leaves(inputs)]
        return [forward_ad.unpack_dual(x).tangent for x in torch.autograd.grad(loss_of(function)(*inputs), inputs)]


def backward_of_dual(function, *inputs):
    inputs = leaves(inputs)
    return torch.autograd.grad(dual(loss_of(function), *inputs), inputs)


def grad(function, *inputs):
    return func.grad(loss_of(function), every(inputs))(*inputs)


def jvp(function, *inputs):
    return func.jvp(function, inputs, directions(inputs))[1]


def vjp(function, *inputs):
    out, pull_back = func.vjp(function, *inputs)
    with torch.no_grad():  # By now the saved tensors are wrappers of a level that has ended.
        return pull_back(direction(out))


def vmap(function, *inputs):
    return func.vmap(function)(*(torch.stack([x, -x]) for x in inputs))


def linearize(function, *inputs):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Attempted to insert a get_attr")  # It says so of any function.
        return func.linearize(function, *inputs)[1](*directions(inputs))


def functionalized(function, *inputs):
    return func.functionalize(function)(*inputs)


def checkpointed(function, *inputs):
    return checkpoint(function, *inputs, use_reentrant=False)


def reentrant(function, *inputs):
    inputs = leaves(inputs)
    loss_of(lambda *inputs: checkpoint(function, *inputs, use_reentrant=True))(*inputs).backward()
    return [x.grad for x in inputs]


def nest(outer, inner):
    def mode(function, *inputs):
        def first(*inputs):
            results = inner(function, *inputs)
            return results if isinstance(results, torch.Tensor) else torch.cat([x.flatten() for x in results])

        return outer(first, *inputs)

    return mode


def compiled(function, backend="aot_eager"):
    torch._dynamo.reset()
    return torch.compile(function, fullgraph=True, backend=backend)


def exported(function, inputs):
    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    return torch.export.export(Model(), inputs).module()


def traced(function, inputs):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    return torch.jit.trace(function, inputs)


def dual_of_compiled(function, *inputs):
    try:
        return dual(compiled(function), *inputs)
    except RuntimeError as error:
        if "Attempted to wrap a dual tensor input" in str(error):
            pytest.skip("this PyTorch's compiler takes no dual tensor")
        raise


MODES = {
    "backward": backward,
    "double backward": double_backward,
    "batched backward": batched_backward,
    "dual": dual,
    "dual without grad": dual_without_grad,
    "dual of backward": dual_of_backward,
    "backward of dual": backward_of_dual,
    "grad": grad,
    "vjp": vjp,
    "jvp": jvp,
    "linearize": linearize,
    "jacrev": lambda function, *inputs: func.jacrev(function, every(inputs))(*inputs),
    "jacfwd": lambda function, *inputs: func.jacfwd(function, every(inputs))(*inputs),
    "hessian": lambda function, *inputs: func.hessian(loss_of(function), every(inputs))(*inputs),
    **{
        f"{outer.__name__} of {inner.__name__}": nest(outer, inner)
        for outer in (backward, grad, jvp)
        for inner in (grad, jvp, vmap, functionalized)
    },
    **{
        f"{outer.__name__} of {inner.__name__}": nest(outer, inner)
        for outer in (vmap, functionalized)
        for inner in (grad, jvp)
    },
    "backward of checkpoint": nest(backward, checkpointed),
    "reentrant checkpoint": reentrant,
    "backward of traced": lambda function, *inputs: backward(traced(function, inputs), *inputs),
    "dual of traced": lambda function, *inputs: dual(traced(function, inputs), *inputs),
}
# Each with the eager mode that gives the right values sooner.
GRAPH_MODES = {
    "backward of compiled": (lambda function, *inputs: backward(compiled(function), *inputs), backward),
    "dual of compiled": (dual_of_compiled, dual),
    "compiled grad": (lambda *arguments: compiled(grad)(*arguments), grad),
    "compiled jvp": (lambda *arguments: compiled(jvp)(*arguments), jvp),
    "compiled dual": (lambda *arguments: compiled(dual)(*arguments), dual),
    "compiled dual, not lowered": (lambda *arguments: compiled(dual, "eager")(*arguments), dual),
    "compiled vmap of grad": (lambda *arguments: compiled(nest(vmap, grad))(*arguments), nest(vmap, grad)),
    "backward of exported": (lambda function, *inputs: backward(exported(function, inputs), *inputs), backward),
    "jvp of exported": (lambda function, *inputs: jvp(exported(function, inputs), *inputs), jvp),
}


def linear_case(activation):
    return (
        lambda x, weight, bias, residual: st.linear(x, weight, bias, activation, residual),
        lambda x, weight, bias, residual: ACTIVATIONS[activation](x @ weight.T + bias) + residual,
        [(2, 2, 5), (3, 5), (3,), (2, 2, 3)],
    )


def gated(x, weight, bias, activation):
    gate, up = (x @ weight.T + bias).chunk(2, -1)
    return ACTIVATIONS[activation](gate) * up


def norm(x, rank, is_centred=False):
    dims = tuple(range(-rank, 0))
    x = x - x.mean(dims, keepdim=True) * float(is_centred)
    return x * (x.square().mean(dims, keepdim=True) + 0.5).rsqrt()


def targets_for(x):
    return torch.arange(3, device=x.device) * 2


def losses(x):
    return (x.exp().sum(-1).log() - x.gather(-1, targets_for(x)[:, None])[:, 0]) * (targets_for(x) != 2)


# Each is Sylvite's function, the same from PyTorch's operators, and the shapes of its arguments.
CASES = {
    "gated_linear": (
        lambda x, weight, bias: st.gated_linear(x, weight, bias=bias),
        lambda *inputs: gated(*inputs, "silu"),
        [(2, 2, 5), (4, 5), (4,)],
    ),
    "gated_linear with no activation": (
        lambda x, weight: st.gated_linear(x, weight, None),
        lambda x, weight: gated(x, weight, 0, None),
        [(5,), (4, 5)],
    ),
    "softmax": (lambda x: st.softmax(x, 0), lambda x: x.exp() / x.exp().sum(0), [(3, 4)]),
    "log_softmax": (st.log_softmax, lambda x: x - x.exp().sum(-1, True).log(), [(3, 4)]),
    "cross_entropy": (lambda x: st.cross_entropy(x, targets_for(x), 2).to(x.dtype), losses, [(3, 5)]),
    "rms_norm": (lambda x, weight: st.rms_norm(x, weight, 0.5), lambda x, weight: norm(x, 1) * weight, [(3, 5), (5,)]),
    "layer_norm over two": (
        lambda x, weight, bias: st.layer_norm(x, weight, bias, 0.5),
        lambda x, weight, bias: norm(x, 2, True) * weight + bias,
        [(2, 2, 3), (2, 3), (2, 3)],
    ),
    "rms_norm with a residual": (
        lambda x, weight, residual: torch.cat(st.rms_norm(x, weight, 0.5, residual=residual)),
        lambda x, weight, residual: torch.cat([norm(x + residual, 1) * weight, x + residual]),
        [(3, 5), (5,), (3, 5)],
    ),
    "layer_norm's sum alone": (
        lambda x, y: st.layer_norm(x, residual=y)[1] ** 2,
        lambda x, y: (x + y) ** 2,
        [(3, 5), (3, 5)],
    ),
    "matmul": (st.matmul, torch.matmul, [(2, 1, 2, 5), (3, 5, 2)]),
    "matmul by a vector": (st.matmul, torch.matmul, [(2, 3, 5), (5,)]),
    "one bias for all": (st.linear, lambda x, weight, bias: x @ weight.T + bias, [(5,), (3, 5), ()]),
    "both": (
        lambda x, weight, bias, b: st.matmul(st.linear(x, weight, bias, "silu"), b),
        lambda x, weight, bias, b: ACTIVATIONS["silu"](x @ weight.T + bias) @ b,
        [(2, 5), (3, 5), (3,), (2, 3, 2)],
    ),
    **{f"linear, {activation}": linear_case(activation) for activation in ACTIVATIONS},
}


def assert_near(got, wanted):
    """To a part in 200 of the largest element, so that a missing term shows, and FP16's rounding does not."""
    got, wanted = (torch.utils._pytree.tree_leaves(tree) for tree in (got, wanted))
    assert any(exact.count_nonzero() for exact in wanted)
    for rounded, exact in zip(got, wanted, strict=True):
        assert rounded.dtype == torch.float16
        torch.testing.assert_close(rounded.double(), exact, rtol=0, atol=float(exact.detach().abs().max()) / 200)


def check_mode(mode, case, whole, exact_mode=None):
    function, reference, shapes = CASES[case]
    inputs = [whole(*shape, dtype=torch.float16) / 2 + 0.125 for shape in shapes]
    assert_near(mode(function, *inputs), (exact_mode or mode)(reference, *(x.double() for x in inputs)))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("mode", MODES)
def test_derivatives(whole, mode, case):
    # On a GPU, TorchScript fuses the reference's own operators, and loses their tangents.
    check_mode(MODES[mode], case, whole, dual if mode == "dual of traced" else None)


@pytest.mark.parametrize("mode", GRAPH_MODES)
def test_derivatives_in_graphs(whole, mode):
    graph_mode, eager_mode = GRAPH_MODES[mode]
    check_mode(graph_mode, "both", whole, eager_mode)


@pytest.mark.parametrize("mode", [backward, dual, vmap, nest(vmap, grad)])
@pytest.mark.parametrize(("case", "count"), [("matmul", 2), ("linear, None", 4), ("linear, gelu", 4)])
def test_each_argument_alone(whole, mode, case, count):
    for index in range(count):

        def alone(function, *inputs, index=index):
            return mode(lambda x: function(*inputs[:index], x, *inputs[index + 1 :]), inputs[index])

        check_mode(alone, case, whole)


def fp8(x):
    return x.detach().to(E4M3)


# Each takes a BF16 matrix of 4 by 4, through which a derivative would flow.
WITHOUT_DERIVATIVES = {
    "sum": lambda x: st.sum(x, 0),
    "sum of a view": lambda x: st.sum(x.view(2, 4, 2), (0, 2)),
    "gated_linear in FP8": lambda x: st.gated_linear(x, fp8(x)),
    "scaled_mm": lambda x: st.scaled_mm(x, fp8(x), None, None),
    "scaled_mm's scale": lambda x: st.scaled_mm(x.detach(), fp8(x), None, x[0].float()),
    "quantize's values": lambda x: st.quantize(x, "row")[0].float(),
    "quantize's scales": lambda x: st.quantize(x, "row")[1],
    "rms_norm_quantize": lambda x: st.rms_norm_quantize(x, None, 1.0, "row")[1],
    "dequantize": lambda x: st.dequantize(fp8(x), x[0].float()),
}
# The compiler wraps the error in one of its own. NotImplementedError is a RuntimeError too.
REFUSAL = {"expected_exception": RuntimeError, "match": "has no (gradient|forward-mode derivative); only matmul"}


@pytest.mark.parametrize("mode", [backward, dual, grad, jvp])
@pytest.mark.parametrize("operator", WITHOUT_DERIVATIVES)
def test_every_other_operator_refuses(whole, operator, mode):
    with pytest.raises(NotImplementedError, match=REFUSAL["match"]):
        mode(WITHOUT_DERIVATIVES[operator], whole(4, 4))


@pytest.mark.parametrize("mode", [*MODES, *GRAPH_MODES])
def test_the_refusal_comes_in_every_mode(whole, mode):
    with pytest.raises(**REFUSAL):
        (MODES.get(mode) or GRAPH_MODES[mode][0])(lambda x: st.sum(x, 0) + x, whole(4, 4))


def test_a_compiled_second_derivative_keeps_the_refusal(whole):
    second = func.grad(lambda x: func.grad(lambda x: (st.sum(x, 0) + x**3).sum())(x).sum())
    with pytest.raises(**REFUSAL):
        compiled(second)(whole(4, 4))


@pytest.mark.parametrize("mode", [backward, dual, grad, jvp, nest(grad, grad)])
def test_an_operator_that_no_derivative_passes_through_is_allowed(whole, mode):
    x = whole(4, 4, dtype=torch.float16)
    got = mode(lambda y: y * st.sum(y.detach(), 0) * st.mean(x, 0), x)
    assert_near(got, mode(lambda y: y * y.detach().sum(0) * x.double().mean(0), x.double()))


@pytest.mark.parametrize("operator", WITHOUT_DERIVATIVES)
def test_vmap_of_every_other_operator(whole, operator):
    function, x = WITHOUT_DERIVATIVES[operator], whole(4, 4)
    assert torch.equal(vmap(function, x), torch.stack([function(x), function(-x)]))


def test_vmap_of_a_product_is_one_call(whole):
    x, weights = whole(3, 7, 8), whole(4, 8, 7)
    with Recorder() as recorder:
        shared = func.vmap(st.linear, (1, None))(x, weights[..., 0])
        apart = func.vmap(st.linear, (1, 2))(x, weights)
    assert len(recorder.calls) == 2
    assert torch.equal(shared.double(), torch.einsum("mbk,nk->bmn", x.double(), weights[..., 0].double()))
    assert torch.equal(apart.double(), torch.einsum("mbk,nkb->bmn", x.double(), weights.double()))


def test_inference_mode_records_nothing(whole):
    x, weight = whole(2, 8).requires_grad_(), whole(3, 8).requires_grad_()
    with torch.inference_mode():
        hidden = st.linear(st.softmax(x), weight)
    assert hidden.is_inference() and not hidden.requires_grad
    with pytest.raises(RuntimeError, match="Inference tensors cannot be saved"):
        st.matmul(hidden, weight)


def test_a_constant_from_inference_mode(whole):
    with torch.inference_mode():
        weight = whole(3, 8, dtype=torch.float16)
    x = whole(2, 8, dtype=torch.float16)
    for mode in (dual, jvp):
        assert_near(mode(lambda x: st.linear(x, weight), x), direction(x).double() @ weight.double().T)


def test_only_what_a_gradient_needs_is_saved(whole):
    x, frozen, residual = whole(2, 8).requires_grad_(), whole(3, 8), whole(2, 3)
    hidden = x.clone()
    out = st.linear(hidden, frozen, residual=residual) + st.matmul(hidden, frozen.T)
    hidden.zero_(), residual.zero_()
    assert torch.equal(torch.autograd.grad(out.sum(), x, retain_graph=True)[0], 2 * frozen.sum(0).expand(2, 8))
    frozen.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_results_tangent_is_its_own(whole):
    x, weight, residual, tangent = whole(2, 8), whole(3, 8), whole(2, 3), whole(2, 3)
    before = tangent.clone()
    with forward_ad.dual_level():
        st.linear(x, weight, residual=forward_ad.make_dual(residual, tangent)).mul_(2)
    assert torch.equal(tangent, before)


def test_a_gradient_of_lazy_zeros(whole):
    x, weight = whole(2, 8).requires_grad_(), whole(3, 8).requires_grad_()
    st.linear(x, weight).sgn().sum().backward()  # The gradient of sgn has no memory.
    assert not x.grad.any() and not weight.grad.any()


def test_the_backward_pass_keeps_the_invariant_mode(whole):
    x = whole(2, 8).requires_grad_()
    with st.batch_invariant():
        out = st.linear(x, whole(3, 8), activation="relu")
    with Recorder() as recorder:
        out.sum().backward()
    assert [arguments[-1] for _, arguments in recorder.calls] == [True, True]
