"""linear_cross_entropy and its gradients, against PyTorch in float64."""

import math

import pytest
import torch
from conftest import needs_gpu
from torch.nn import functional

import sylvite.torch as st
from sylvite.torch import _loss

HALVES = [torch.bfloat16, torch.float16]


def draw(device, leading, classes, width, dtype=torch.bfloat16):
    """Every fifth target is ignored."""
    x = torch.randn(*leading, width, device=device).to(dtype)
    weight = (torch.randn(classes, width, device=device) * 2 / max(width, 1) ** 0.5).to(dtype)
    targets = torch.randint(classes, leading, device=device)
    targets.view(-1)[3::5] = -100
    return x.requires_grad_(), weight.requires_grad_(), targets


def exact_loss(x, weight, targets):
    logits = (x.double() @ weight.double().T).reshape(targets.numel(), len(weight))
    return functional.cross_entropy(logits, targets.flatten(), reduction="none").view(targets.shape)


def with_gradients(loss, x, weight, targets, upstream):
    losses = loss(x, weight, targets)
    return losses, *torch.autograd.grad(losses, (x, weight), upstream.to(losses.dtype))


def check_all(x, weight, targets, upstream, loss=st.linear_cross_entropy):
    losses, *gradients = with_gradients(loss, x, weight, targets, upstream)
    wanted, *exact = with_gradients(exact_loss, x.double(), weight.double(), targets, upstream)
    assert losses.dtype == torch.float32
    torch.testing.assert_close(losses.double(), wanted, rtol=1e-5, atol=2e-5)
    for gradient, reference in zip(gradients, exact, strict=True):
        assert (gradient.dtype, gradient.shape) == (x.dtype, reference.shape)
        assert (gradient - reference).norm() <= torch.finfo(x.dtype).eps * reference.norm()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("leading", "classes", "width"),
    [((), 7, 16), ((2, 3, 11), 1001, 72), ((9,), 8192 + 77, 33), ((1,) * 8 + (2,), 5, 8), ((0,), 5, 8), ((4,), 5, 0)],
)
def test_losses_and_gradients(device, dtype, leading, classes, width):
    check_all(*draw(device, leading, classes, width, dtype), torch.randn(leading, device=device))


def test_gradients_add_up_over_blocks_of_rows(device, monkeypatch):
    monkeypatch.setattr(_loss, "_ROWS", 32)
    monkeypatch.setattr(_loss, "_CLASSES", 64)
    check_all(*draw(device, (70,), 150, 24), torch.randn(70, device=device))


def test_views_and_narrow_targets(device):
    x, weight, targets = draw(device, (6, 5), 40, 16)
    x, weight, targets = x.transpose(0, 1), weight.T.contiguous().T, targets.T
    check_all(x, weight, targets, torch.ones((), device=device).expand(5, 6))
    check_all(
        x, weight, targets, torch.randn(5, 6, device=device), lambda x, w, t: st.linear_cross_entropy(x, w, t.char())
    )


def test_each_row_takes_its_own_upstream_gradient(device):
    x = torch.zeros(2, 4, dtype=torch.bfloat16, device=device, requires_grad=True)
    losses = st.linear_cross_entropy(x, torch.eye(4).to(x), torch.tensor([0, 1], device=device))
    losses.backward(torch.tensor([0.0, 2.0], device=device))
    assert losses.tolist() == pytest.approx([math.log(4)] * 2)
    assert x.grad.tolist() == [[0, 0, 0, 0], [0.5, -1.5, 0.5, 0.5]]


def test_only_the_weight_may_need_a_gradient(device):
    x, weight, targets = draw(device, (9,), 20, 16)
    _, _, wanted = with_gradients(st.linear_cross_entropy, x, weight, targets, torch.ones(9, device=device))
    st.linear_cross_entropy(x.detach(), weight, targets).sum().backward()
    assert torch.equal(weight.grad, wanted)


def test_a_bad_target_gives_nan_and_an_ignored_one_nothing(device):
    x, weight, _ = draw(device, (4,), 6, 8)
    losses = st.linear_cross_entropy(x, weight, torch.tensor([1, 6, 2, -(2**40)], device=device), ignore_index=2)
    losses.sum().backward()
    assert losses.isnan().tolist() == x.grad.isnan().all(1).tolist() == [False, True, False, True]
    assert losses[2] == 0
    assert not x.grad[2].any()


def test_extreme_logits(device):
    values = [1e30, -1e30, 3e38, -3e38, -math.inf, math.inf, math.nan, 0.0]
    x, targets = torch.ones(2, 1, dtype=torch.bfloat16, device=device), torch.tensor([0, 299], device=device)
    for most in values:
        for last in values:
            weight = torch.full((300, 1), most).to(x)
            weight[-1] = last
            wanted = exact_loss(x, weight, targets).float()
            torch.testing.assert_close(st.linear_cross_entropy(x, weight, targets), wanted, equal_nan=True)


def test_small_fp16_gradients_do_not_underflow(device):
    x, weight, _ = draw(device, (64,), 4000, 8, torch.float16)
    x, weight = (x.detach() * 256), (weight.detach() / 1024).requires_grad_()
    targets, upstream = torch.zeros(64, dtype=torch.int64, device=device), torch.full((64,), 2.0**-14, device=device)
    st.linear_cross_entropy(x, weight, targets).backward(upstream)
    wanted = with_gradients(exact_loss, x.double().requires_grad_(), weight.double(), targets, upstream)[2]
    assert (weight.grad[1:] - wanted[1:]).norm() < 0.01 * wanted[1:].norm()


@pytest.mark.parametrize("dtype", HALVES)
def test_the_invariant_mode_holds_for_a_rows_gradient_too(device, dtype):
    rows = 300 if device == "cuda" else 20
    x, weight, targets = draw(device, (rows,), 9000, 72, dtype)
    upstream = torch.randn(rows, device=device)
    with st.batch_invariant():
        whole = with_gradients(st.linear_cross_entropy, x, weight, targets, upstream)
        for count in 1, 17:
            part = with_gradients(st.linear_cross_entropy, x[-count:], weight, targets[-count:], upstream[-count:])
            assert torch.equal(part[0], whole[0][-count:])
            assert torch.equal(part[1], whole[1][-count:])


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_with_its_backward_pass(device, dynamic):
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(st.linear_cross_entropy, fullgraph=True, dynamic=dynamic, backend=backend)
    for rows in 5, 12:
        check_all(*draw(device, (2, rows), 50, 16), torch.randn(2, rows, device=device), compiled)


def test_the_operator_and_torch_func(device):
    x, weight, targets = draw(device, (5,), 20, 16)
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(torch.ops.sylvite.linear_cross_entropy, (x, weight, targets, -100, False), test_utils=checks)
    wanted = with_gradients(st.linear_cross_entropy, x, weight, targets, torch.ones(5, device=device))[1]
    assert torch.equal(torch.func.grad(lambda x: st.linear_cross_entropy(x, weight, targets).sum())(x), wanted)


def test_a_second_derivative_is_refused(device):
    x, weight, targets = draw(device, (5,), 20, 16)
    (gradient,) = torch.autograd.grad(st.linear_cross_entropy(x, weight, targets).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="linear_cross_entropy_backward has no gradient"):
        gradient.sum().backward()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x, w, t: (x, w[:, :7], t), ValueError, r"weight.shape is \[6, 7\], but must be \[6, 8\]"),
        (lambda x, w, t: (x, w[0], t), ValueError, r"weight.shape is \[8\], but its rank must be 2"),
        (lambda x, w, t: (x, w[:0], t), ValueError, "at least one class"),
        (lambda x, w, t: (x, w.half(), t), ValueError, "weight.type is f16, but must be bf16"),
        (lambda x, w, t: (x, w, t[:3]), ValueError, r"targets.shape is \[3\], but must be \[4\]"),
        (lambda x, w, t: (x, w, t.float()), ValueError, "targets.type is f32, but must be i64"),
        (lambda x, w, t: (x, w, [0] * 4), TypeError, "targets is a list"),
        (lambda x, w, t: (x, w, t, 2**63), ValueError, "must fit in 64 bits"),
    ],
)
def test_bad_arguments(device, change, error, message):
    with pytest.raises(error, match=message):
        st.linear_cross_entropy(*change(*draw(device, (4,), 6, 8)))


@needs_gpu
def test_a_graph_replays_both_passes():
    x, weight, targets = draw("cuda", (70,), 9000, 64, torch.float16)
    upstream, graph, stream = torch.randn(70, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream):
        captured = with_gradients(st.linear_cross_entropy, x, weight, targets, upstream)
    x.detach().normal_()
    targets.random_(9000)
    graph.replay()
    for replayed, eager in zip(
        captured, with_gradients(st.linear_cross_entropy, x, weight, targets, upstream), strict=True
    ):
        assert torch.equal(replayed, eager)


@needs_gpu
@pytest.mark.parametrize("width", [64, 259])  # The second has its operands copied, and the weight in pieces.
def test_memory_is_bounded(width):
    x, weight, targets = draw("cuda", (20000,), 200_003, width)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    losses = st.linear_cross_entropy(x, weight, targets)
    assert torch.cuda.max_memory_allocated() - before < 160 * 2**20
    losses.sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 350 * 2**20 + 3 * x.nbytes + weight.nbytes
    some = x.detach()[::97].double().requires_grad_()
    wanted = exact_loss(some, weight.detach(), targets[::97])
    wanted.sum().backward()
    torch.testing.assert_close(losses[::97].double(), wanted, rtol=1e-5, atol=2e-5)
    assert (x.grad[::97] - some.grad).norm() < 0.01 * some.grad.norm()
