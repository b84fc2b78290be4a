"""A saved kernel as an operator. The one here has format 1, and must never be made again."""

import copy
import inspect
import lzma
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import needs_gpu

import sylvite.torch as st

E4M3 = torch.float8_e4m3fn
FORMAT_1 = lzma.decompress((Path(__file__).parent / "saved_kernels/format_1.sylvite.xz").read_bytes())


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "a kernel é.sylvite").write_bytes(FORMAT_1)
    return path


@pytest.fixture
def kernel(path):
    yield st.load_kernel(path)
    st.load_tuning(None)


def assert_right(results, x, weight, scale, spare):
    codes, peaks = results
    scores = (x.double() @ weight.double().T * scale)[:, : len(weight) - spare]
    assert (codes.dtype, peaks.dtype) == (torch.float8_e5m2, torch.float32)
    assert torch.equal(peaks.double(), scores.abs().amax(1))
    torch.testing.assert_close(codes.double(), scores / peaks[:, None], rtol=1 / 8, atol=0, equal_nan=True)


def test_format_1_gives_the_right_results(kernel, whole):
    chance = random.Random(1)
    for _ in range(12):
        m, n, k = chance.randint(1, 150), chance.randint(4, 200), chance.choice((16, 100, 512))
        inputs = whole(m, k, dtype=E4M3), whole(k, n, dtype=E4M3).T, 0.5, chance.randint(0, 3)
        assert_right(kernel(*inputs), *inputs)
    assert [each.shape for each in kernel(whole(0, 16, dtype=E4M3), whole(8, 16, dtype=E4M3), 1, 0)] == [(0, 8), (0,)]


def test_it_needs_no_compiler_and_no_halide(path, device):
    program = f"""
import sys
sys.modules["halide"] = None
import torch, sylvite.torch as st
x = torch.ones(2, 16, device="{device}").to(torch.float8_e4m3fn)
assert st.load_kernel(sys.argv[1])(x, x, 2.0, 0)[1].tolist() == [32, 32]
assert "libHalide" not in open("/proc/self/maps").read() and "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, path], env=os.environ | {"PATH": ""}, check=True)


def test_arguments_by_name_and_out(kernel, path, whole):
    x, weight = whole(5, 32, dtype=E4M3), whole(9, 32, dtype=E4M3)
    assert str(inspect.signature(kernel)) == "(x, weight, scale, spare, *, out=None)"
    assert st.load_kernel(str(path)) is kernel and copy.deepcopy(kernel) is kernel
    with pytest.raises(TypeError, match="keep its file"):
        pickle.dumps(kernel)
    codes, peaks = whole(8, 5, dtype=torch.float8_e5m2).T, torch.full((7,), torch.nan, device=x.device)
    results = kernel(x.view(torch.uint8), spare=1, scale=2, weight=weight, out=(codes, peaks[1:-1]))
    assert_right(results, x, weight, 2, 1)
    assert results[0] is codes and peaks[[0, -1]].isnan().all()
    assert st.explain(kernel, x, weight, 2.0, 1).startswith("scaled_scores: " + ("sm_" if x.is_cuda else "cpu"))


def test_bad_arguments(kernel, whole):
    x, weight = whole(5, 32, dtype=E4M3), whole(9, 32, dtype=E4M3)
    out = whole(5, 9, dtype=torch.float8_e5m2), torch.full((5,), 7.0, device=x.device)
    for inputs, kind, message in [
        ((x, weight, 1.0), TypeError, "scaled_scores takes x, weight, scale, spare, but was given 3"),
        ((x, 3, 1.0, 0), TypeError, "weight is a int, but must be a tensor"),
        ((x.float(), weight, 1.0, 0), ValueError, "x.type is f32, but must be e4m3"),
        ((x, weight.view(torch.float8_e5m2), 1.0, 0), ValueError, "weight.type is e5m2, but must be e4m3"),
        ((x[None], weight, 1.0, 0), ValueError, "x.rank is 3, but must be 2"),
        ((x[:, :16], weight, 1.0, 0), ValueError, r"weight.shape\[1\] is 32, but must equal x.shape\[1\], which is 16"),
        ((x, weight, 1.0, 2**15), ValueError, "spare is 32768, but must be from -32768 to 32767"),
        ((x, weight, 1.0, 10), ValueError, r"these inputs make codes.shape\[1\] -1"),
        ((x, weight.to("meta"), 1.0, 0), ValueError, "weight is on meta"),
    ]:
        for keywords in ({}, {"out": out}):
            with pytest.raises(kind, match=message):
                kernel(*inputs, **keywords)
    with pytest.raises(ValueError, match=r"codes.shape is \[5, 9\], but must be \[5, 8\]"):
        kernel(x, weight, 1.0, 1, out=out)
    assert (out[1] == 7).all()


def test_it_compiles_whole_and_once_for_all_sizes(kernel, whole):
    @torch.compile(fullgraph=True, dynamic=True)
    def function(x, weight, spare):
        codes, peaks = kernel(x, weight, 0.5, spare=spare)
        return codes, peaks + 0

    for turn, (m, n, spare) in enumerate([(5, 19, 2), (70, 40, 3)]):
        x, weight = whole(m, 32, dtype=E4M3), whole(n, 32, dtype=E4M3)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            assert_right(function(x, weight, spare), x, weight, 0.5, spare)


@needs_gpu
def test_it_runs_on_the_current_stream_and_in_a_graph(kernel):
    x, weight = (torch.zeros(n, 256, device="cuda").to(E4M3) for n in (70, 90))
    kernel(x, weight, 1.0, 0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = kernel(x, weight, 1.0, 0)
    for each in (x, weight):
        each.copy_(torch.randint(-2, 3, each.shape).float())
    graph.replay()
    assert_right(results, x, weight, 1.0, 0)


@needs_gpu
def test_tuning_writes_a_table_that_calls_then_follow(kernel, tmp_path):
    inputs = *(torch.randint(-2, 3, (n, 4096), device="cuda").float().to(E4M3) for n in (16, 600)), 1.0, 0
    table = tmp_path / "my.tuning"
    table.write_text("sylvite-tuning 1\nsm_1x1 other.out 1x1 theirs 1 1\nend\n")
    assert "as tuned" not in st.explain(kernel, *inputs)
    report = kernel.tune(table, *inputs)
    assert len(report.splitlines()) == 2, report
    assert "theirs" in table.read_text() and table.read_text().count("scaled_scores.") == 2
    assert st.explain(kernel, *inputs).count("as tuned") == 2
    assert_right(kernel(*inputs), *inputs)
    st.load_tuning(None)
    assert "as tuned" not in st.explain(kernel, *inputs)

    table.write_text("notes")
    with pytest.raises(ValueError, match="my.tuning"):
        kernel.tune(table, *inputs)
    assert table.read_text() == "notes"


def test_only_a_call_on_a_gpu_can_be_tuned(kernel, tmp_path):
    x = torch.ones(2, 16).to(E4M3)
    with pytest.raises(ValueError, match="the call is on cpu"):
        kernel.tune(tmp_path / "my.tuning", x, x, 1.0, 0)
    assert not (tmp_path / "my.tuning").exists()


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (lambda data: b"", ValueError, "but must be a saved kernel"),
        (lambda data: data.partition(b"\n")[2], ValueError, "but must be a saved kernel"),
        (lambda data: data[:-1], ValueError, r"damaged: it has \d+ bytes after its first line, but should have"),
        (lambda data: data + b"\n", ValueError, "damaged: it has"),
        (lambda data: data[:17], ValueError, "damaged: its first line"),
        (lambda data: data.replace(b"\n", b"\r\n"), ValueError, "its line ends were converted"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", ValueError, "Git LFS's pointer"),
        (lambda data: data.replace(b"kernel 1", b"kernel 2", 1), NotImplementedError, "of format 2, but this release"),
    ],
    ids=range(8),
)
def test_a_file_that_is_not_whole_is_refused(path, change, kind, message):
    path.write_bytes(change(FORMAT_1))
    with pytest.raises(kind, match=f"a kernel é.sylvite.*{message}"):
        st.load_kernel(path)


def test_any_changed_byte_is_found(path):
    chance = random.Random(2)
    for place in [*range(FORMAT_1.index(b"\n") + 1), *chance.sample(range(len(FORMAT_1)), 40)]:
        path.write_bytes(FORMAT_1[:place] + bytes([FORMAT_1[place] ^ 0x84]) + FORMAT_1[place + 1 :])
        with pytest.raises(ValueError, match="damaged|must be a saved kernel"):
            st.load_kernel(path)


def test_a_path_with_a_null_character_is_refused(kernel):
    x = torch.ones(2, 16).to(E4M3)
    for name, call in [
        ("path", st.load_kernel),
        ("path", st.load_tuning),
        ("table", lambda p: kernel.tune(p, x, x, 1, 0)),
    ]:
        with pytest.raises(ValueError, match=f"^{name} is .*, but must not hold a null character"):
            call("a\0b")


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        st.load_kernel(tmp_path / "missing")
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ValueError, match="must be a regular file"):
            st.load_kernel(path)
