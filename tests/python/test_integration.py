"""The operators within PyTorch: its checks, its compiler, graphs, streams and errors."""

import pytest
import torch
from conftest import needs_gpu
from torch.utils._python_dispatch import TorchDispatchMode

import sylvite.torch as st
from sylvite.torch._failures import python_errors

E4M3 = torch.float8_e4m3fn


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "sylvite":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def everything(x, weight, bias):
    values, scales = st.rms_norm_quantize(x, bias, 1e-5, "1x128")
    codes, weight_scales = st.quantize(weight, "128x128")
    y = st.scaled_mm(values, codes.T, scales, weight_scales.T, bias, out_dtype=x.dtype)
    y = st.layer_norm(st.linear(st.rms_norm(y, bias), weight, bias, "gelu", x), bias, bias)
    y = st.softmax(st.matmul(y, st.dequantize(codes, weight_scales)))
    losses = st.cross_entropy(y, torch.zeros_like(x[:, 0], dtype=torch.int64))
    return st.sum(st.log_softmax(st.gated_linear(y, weight)), 1), losses


def narrow_layers(x, weight, bias):
    y = st.linear_4bit(x, *st.quantize_4bit(weight, "mxfp4"), bias=bias, activation="gelu", residual=x)
    hidden = st.gated_linear_4bit(y, *st.quantize_4bit(weight, group_size=64, zero_points=True), group_size=64)
    values, scales = st.gated_linear_quantize(y, weight)
    return hidden, values.float(), scales


@pytest.fixture
def inputs(whole):
    torch._dynamo.reset()
    return whole(5, 132), whole(132, 132), whole(132)


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(("model", "count"), [(everything, 13), (narrow_layers, 5)])
def test_opcheck(inputs, model, count):
    with Recorder() as recorder:
        model(*inputs)
    assert len({operator for operator, _ in recorder.calls}) == count
    for operator, arguments in recorder.calls:
        checks = ["test_schema", "test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
        if any(isinstance(x, torch.Tensor) and x.dtype == E4M3 for x in arguments):
            checks.remove("test_schema")  # It multiplies its inputs, which PyTorch can't do in FP8.
        if operator.name() in ("sylvite::matmul", "sylvite::linear"):
            arguments = [x.clone().requires_grad_() if isinstance(x, torch.Tensor) else x for x in arguments]
        torch.library.opcheck(operator, arguments, test_utils=checks)


@pytest.mark.parametrize("has_gradients", [False, True])  # Without, the graph calls the C++ operators.
@pytest.mark.parametrize("model", [everything, narrow_layers])
def test_compile_with_any_number_of_rows(inputs, whole, device, model, has_gradients):
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend_for(device))
    compiled = torch.set_grad_enabled(has_gradients)(compiled)
    assert_same(compiled(*inputs), model(*inputs))
    with torch.compiler.set_stance("fail_on_recompile"):
        inputs = whole(9, 132), *inputs[1:]
        assert_same(compiled(*inputs), model(*inputs))


def test_only_an_exported_graph_keeps_derivatives_that_were_off(inputs):
    class Model(torch.nn.Module):
        def forward(self, x):
            return st.softmax(x)

    graphs, x = [], inputs[0]
    with torch.no_grad():
        torch.compile(Model(), backend=lambda graph, _: graphs.append(graph) or graph)(x)
        exported = [torch.export.export(Model(), (x,), strict=is_strict).module() for is_strict in (False, True)]
    assert "sylvite_kernels.softmax" in graphs[0].code
    assert all(each(x.requires_grad_()).requires_grad for each in exported)


def backend_for(device):
    return "inductor" if device == "cuda" else "aot_eager"


def test_compiled_graphs_keep_the_invariant_mode(inputs):
    modes = []

    def backend(graph, _):
        modes.append([node.args[-1] for node in graph.graph.nodes if node.target is torch.ops.sylvite.softmax.default])
        return graph

    @torch.compile(fullgraph=True, backend=backend)
    def function(x):
        with st.batch_invariant():
            x = st.softmax(x)
        return st.softmax(x)

    function(inputs[0])
    with st.batch_invariant():
        function(inputs[0])
    assert modes == [[True, False], [True, True]]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_missing_gradient_is_an_error_of_the_backward_pass(inputs, is_compiled):
    function = torch.compile(st.sum, fullgraph=True, backend="aot_eager") if is_compiled else st.sum
    out = function(inputs[0].requires_grad_())
    with pytest.raises(NotImplementedError, match="reduce has no gradient"):
        out.sum().backward()


@needs_gpu
@pytest.mark.parametrize("model", [everything, narrow_layers])
def test_graphs_and_streams(model):
    x, weight, bias = (torch.randn(shape, device="cuda").bfloat16() for shape in ((5, 132), (132, 132), (132,)))
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        out = model(x, weight, bias)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**7)  # A call on another stream would see the old x.
        wanted = model(x.mul_(-2), weight, bias)
        graph.replay()
    stream.synchronize()
    assert_same(out, wanted)


def test_meta_tensors_give_shapes():
    x = torch.empty(3, 8, device="meta", dtype=torch.bfloat16)
    assert st.linear(x, x).shape == (3, 3)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: st.matmul(x, x), ValueError, r"b.shape is \[3, 8\], but b must have 8 rows"),
        (lambda x: st.matmul(x.float(), x.T), ValueError, "a.type is f32"),
        (lambda x: st.matmul(x.expand(2, 3, 8), x.T.expand(3, 8, 3)), ValueError, "batch dimensions"),
        (lambda x: st.matmul(x, [1]), TypeError, "b is a list"),
        (lambda x: st.linear(x, x[None]), ValueError, "weight.shape is"),
        (lambda x: st.linear(x, x, 1.0), TypeError, "bias is a float"),
        (lambda x: st.linear(x, x, activation="tanh"), ValueError, "activation is 'tanh', but must be one of"),
        (lambda x: st.gated_linear(x, x), ValueError, "as many up rows"),
        (lambda x: st.softmax(x, 2), IndexError, "dim is 2, but must be from -2 to 1"),
        (lambda x: st.softmax(x.to(torch.complex64), 0), ValueError, "x.dtype is torch.complex64"),
        (lambda x: st.linear(x, x, x.view(1, 1, 1, 1, 1, 1, 1, 3, 8)), ValueError, "the limit is 8"),
        (lambda x: st.rms_norm(x, None, -1.0), ValueError, "eps is -1"),
        (lambda x: st.layer_norm(x, None, None, None), TypeError, "eps is None"),
        (lambda x: st.quantize(x, "column"), ValueError, "granularity is 'column'"),
    ],
)
def test_errors(whole, call, error, text):
    with pytest.raises(error, match=text):
        call(whole(3, 8))


@pytest.mark.parametrize("given_as", [ValueError, RuntimeError])
def test_a_refusal_is_a_value_error_however_pytorch_passes_it_on(given_as):
    with pytest.raises((ValueError, RuntimeError)) as raw:
        torch.ops.sylvite_kernels.set_tuning("no table")
    with pytest.raises(ValueError, match="^sylvite_set_tuning: "), python_errors():
        raise given_as(str(raw.value))


def test_a_refusal_starts_with_its_own_words(whole):
    x = whole(3, 8)
    calls = {
        "sylvite_matmul": lambda: st.matmul(x, x),
        "sylvite_matmul: b": lambda: st.matmul(x.clone().requires_grad_(), x),
        "out.shape": lambda: st.softmax(x, out=x[:2]),
        "sylvite_set_tuning": lambda: st.set_tuning("no table"),
        "sylvite_load_tuning": lambda: st.load_tuning(__file__),
        "sylvite_load_kernel": lambda: st.load_kernel(__file__),
        "explain": lambda: st.explain(st.explain, print),
    }
    for words, call in calls.items():
        with pytest.raises(ValueError, match=f"^{words}"):
            call()
