"""Inductor's Halide back end, on Sylvite. tools/bench/inductor.py checks more graphs of models, at full size."""

import ctypes
import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import needs_gpu
from torch._inductor import config
from torch._inductor.codecache import HalideCodeCache
from torch._inductor.codegen.halide import HalideScheduling

pytest.importorskip("halide")
sc = pytest.importorskip("sylvite.compiler")
models = runpy.run_path(str(Path(__file__).parents[2] / "tools/bench/inductor_graphs.py"))
check = models["check"]


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


def extreme(*shape):
    x = normal(*shape) * 30
    x[1, 5], x[2, 7], x[3], x[4, 1:], x[5] = torch.nan, torch.inf, -torch.inf, -torch.inf, x[5] + 1e4
    return x


def write_cache(cache, places, keys):
    return cache.index_copy_(1, places, keys), keys + 1


def norm_in_place(x, residual):
    normed = (x * 2 + residual).softmax(-1) * residual
    return normed, residual.copy_(x * 2)


def shift_in_place(a, b):
    return a.add_(b), b.mul_(a), a.sum(0)


def model(name, dtype=torch.bfloat16):
    graph = models["GRAPHS"][name]
    return graph.function, lambda: graph.make(models["Inputs"](37, random.Random(1), dtype, "cuda"))


CASES = {
    "softmax": (lambda x: (x.softmax(-1), x.log_softmax(-1)), lambda: [extreme(9, 1000)]),
    "extremes": (lambda x: (x.amax(1), x.amin(0), torch.maximum(x, x.flip(0)).exp()), lambda: [extreme(9, 333) / 1e3]),
    "softmax's totals": (lambda x: (x / 0.7).log_softmax(-1)[:, 0].clone(), lambda: [extreme(9, 1000)]),
    "rotary": model("llama_rotary"),
    "embeddings": model("bert_embeddings"),
    "max pooling": model("resnet_max_pool"),
    "small images": (
        lambda x, gain: (F.silu(x).mean((2, 3)), (x * gain[:, None, None]).relu()),
        lambda: [normal(3, 500, 7, 7, dtype=torch.bfloat16), normal(500, dtype=torch.bfloat16)],
    ),
    "batch norm of small images": (
        lambda x, mean, gain: (F.batch_norm(x, mean, gain.abs() + 1, gain).relu(), x - mean[:, None, None]),
        lambda: [normal(3, 501, 7, 7, dtype=torch.bfloat16), *normal(2, 501, dtype=torch.bfloat16)],
    ),
    "small images in whole vectors": (
        lambda x, y, mean, gain: (
            F.batch_norm(x, mean, gain.abs() + 1, gain),
            y * gain[:, None, None] + mean[:9].view(3, 3),
        ),
        lambda: [normal(3, 504, 7, 7, dtype=torch.bfloat16), normal(40, 504, 3, 3), normal(504), normal(504)],
    ),
    "pixels": (
        lambda x, mean, gain: (x.sub_(mean) * gain[:, None, None, None], x > mean),
        lambda: [normal(5, 33, 31, 3), normal(3), normal(5)],
    ),
    "odd rows": (lambda x: (x.softmax(-1), x[1:, 3:].log_softmax(-1)), lambda: [extreme(700, 197)]),
    "rows of one warp": (lambda x: F.layer_norm(x, (768,)), lambda: [normal(400, 768, dtype=torch.bfloat16)]),
    "long rows": (
        lambda x, y: (x.to(torch.promote_types(x.dtype, torch.float32)).softmax(-1), y.softmax(-1), y.square().sum()),
        lambda: [extreme(7, 151936).bfloat16(), normal(3, 300000)],
    ),
    "loss": model("gemma_capped_loss", torch.float32),
    "optimizer": model("adamw_step", torch.float32),
    "joined and padded": (
        lambda a, b: F.pad(torch.cat([a.relu(), b * 2], 1), (3, 9, 1, 1)).exp(),
        lambda: [normal(30, 512), normal(30, 100)],
    ),
    "transposed": (lambda a, b: (b + a.mT).contiguous(), lambda: [normal(3, 333, 200), normal(3, 200, 333)]),
    "pairs": (lambda x: (x[:, ::2] * x[:, 1::2], x[:, ::2] > 0), lambda: [normal(50, 262, dtype=torch.bfloat16)]),
    "pooling": (lambda x: F.avg_pool2d(x, 3, 2, 1), lambda: [normal(2, 8, 28, 28)]),
    "batch norm": (lambda x: F.batch_norm(x, None, None, training=True), lambda: [normal(20, 16, 14, 14)]),
    "counts": (lambda x: ((x > 0).sum(), (x > 3).any(1), (x * 9).long().sum(1)), lambda: [normal(40, 3000)]),
    "float64": (lambda x: (x.softmax(-1), x.var(0)), lambda: [normal(30, 500, dtype=torch.float64)]),
    "scatter": (write_cache, lambda: [normal(8, 64, 128), torch.tensor([3, 60, 7]).cuda(), normal(8, 3, 128)]),
    "scattered sums": (
        lambda x, ids: x.new_zeros(10, 96).index_add_(0, ids, x),
        lambda: [normal(300, 96).round(), torch.randint(10, (300,)).cuda()],
    ),
    "a fold in place": (norm_in_place, lambda: [normal(30, 1024), normal(30, 1024)]),
    "several in place": (shift_in_place, lambda: [normal(300, 1024), normal(300, 1024)]),
}


@pytest.fixture
def on_sylvite(monkeypatch):
    monkeypatch.setenv("HALIDE_LIB", "")
    torch.manual_seed(0)
    torch.compiler.reset()
    settings = {"cuda_backend": "triton", "halide.scheduler_cuda": "Anderson2021", "halide.asserts": False}
    with config.patch(settings):  # Whatever follows gets Triton again.
        sc.enable_inductor()
        yield


@needs_gpu
@pytest.mark.parametrize("name", CASES)
def test_results_match_eager(on_sylvite, name):
    function, make = CASES[name]
    compiled, inputs = torch.compile(function, fullgraph=True), make()
    check(compiled, function, inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        compiled(*inputs)
    kernels = [event.name for event in profile.events()]
    assert any(name.startswith("inductor_") for name in kernels) and not any("triton" in name for name in kernels)


@needs_gpu
def test_any_size_on_any_stream_and_in_graphs(on_sylvite):
    def function(x, weight):
        return F.layer_norm(x, weight.shape, weight), x.square().sum()

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for rows, columns in ((40, 1024), (3, 77), (2, 300000), (3000, 520)):
        check(compiled, function, [normal(rows, columns), normal(columns)])

    x, weight = normal(3000, 520), normal(520)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = compiled(x, weight)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(results, function(x, weight), rtol=1e-4, atol=1e-4)


@needs_gpu
def test_a_model_trains_under_inductors_own_graphs(on_sylvite):
    layers = torch.nn.Sequential(
        torch.nn.Embedding(50, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 50), torch.nn.GELU()
    ).cuda()
    ids = torch.randint(50, (200,)).cuda()

    def loss():
        return F.cross_entropy(layers(ids), ids)

    compiled, expected = torch.compile(loss, mode="reduce-overhead"), torch.autograd.grad(loss(), layers.parameters())
    for _ in range(3):
        torch.testing.assert_close(torch.autograd.grad(compiled(), layers.parameters()), expected, rtol=1e-4, atol=1e-6)


def written_for_the_cpu(function, inputs, monkeypatch):
    """Each kernel's arguments and source. Inductor writes the same generators for a CPU as for a GPU."""
    from sylvite.compiler._inductor_backend import _Kernel

    kernels = []
    monkeypatch.setattr(HalideScheduling, "kernel_type", _Kernel)
    monkeypatch.setattr(
        HalideCodeCache,
        "generate_halide",
        lambda meta, source: kernels.append((meta.argtypes, source)) or (lambda *_: None),
    )
    options = {"cpu_backend": "halide", "compile_threads": 1, "fx_graph_cache": False}
    torch.compiler.reset()
    torch.compile(function, options=options)(*inputs)
    return kernels


def by_channel(x, gain):
    return x * gain[:, None, None]


@pytest.mark.parametrize(
    ("function", "side", "is_flat"),
    [
        (by_channel, 7, True),
        (lambda x, gain: by_channel(x, gain) + gain[:5], 5, True),
        (by_channel, 8, False),
        (by_channel, 19, False),
        (lambda x, gain: by_channel(x[:, 1:], gain[1:]), 7, False),
        (lambda x, gain: by_channel(x, F.pad(gain[:-1], (0, 1))), 7, False),
    ],
    ids=["by channel", "and by column", "whole vectors", "long", "with gaps", "masked"],
)
def test_short_odd_rows_become_one_if_they_are_adjacent(function, side, is_flat, monkeypatch):
    ((arguments, _),) = written_for_the_cpu(function, [torch.randn(3, 20, side, side), torch.randn(20)], monkeypatch)
    assert (len(arguments[-1].shape) == 1) == is_flat


def padded_softmax(x):
    return F.pad(x, (8, 16), value=-1.0).softmax(-1)


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (padded_softmax, ["row kernel"]),
        (lambda x: (x.sigmoid(), x.clamp(min=x.mean(-1, keepdim=True))), ["row kernel"]),
        (lambda x: (x > 0).sum(-1), ["row kernel"]),
        (lambda x: x.double().exp(), ["loop nest"]),
    ],
    ids=["softmax", "two outputs", "a count", "float64"],
)
def test_inductors_spelling_is_recognised_with_no_gpu(function, kernels, tmp_path, monkeypatch):
    from sylvite.compiler._inductor import link_plugin

    name, folder = link_plugin("90a", tmp_path)
    target = "target=host-cuda-cuda_capability_80-user_context-strict_float-no_runtime"
    flags = [
        "-p",
        folder / f"libautoschedule_{name}.so",
        target,
        f"autoscheduler={name}",
        "autoscheduler.parallelism=132",
    ]
    comments = []
    for _, source in written_for_the_cpu(function, [torch.randn(64, 512)], monkeypatch):
        (tmp_path / "kernel.py").write_text(source)
        subprocess.run(
            [sys.executable, "kernel.py", "-g", "kernel", "-o", ".", "-e", "object,schedule", *flags],
            cwd=tmp_path,
            check=True,
        )
        comments += re.findall("// A (row kernel|loop nest)", (tmp_path / "kernel.schedule.h").read_text())
    assert comments == kernels

    called = subprocess.check_output(
        ["nm", "--undefined-only", "--format=just-symbols", "kernel.o"], cwd=tmp_path, text=True
    ).split()
    runtime = ctypes.CDLL(Path(sc.__file__).parents[1] / "libsylvite.so")
    assert all(hasattr(runtime, symbol) for symbol in called if symbol.startswith("sylvite_"))
    assert "sylvite_begin_inductor_call" in called and not any(
        "cuda" in symbol or "device" in symbol for symbol in called
    )
