"""sylvite.compiler: building, its cache, its errors and its command."""

import contextlib
import itertools
import random
import re
import shlex
import subprocess
import sys

import pytest
import torch
from conftest import needs_hopper

import sylvite.torch as st

hl = pytest.importorskip("halide")
sc = pytest.importorskip("sylvite.compiler")
generators = pytest.importorskip("python_generators")

SMS = None if torch.cuda.is_available() else "90a"
F32 = hl.Float(32)
_numbers = itertools.count()


def generator_of(generate, **arguments):
    arguments = arguments or {"x": hl.InputBuffer(F32, 2), "y": hl.OutputBuffer(F32, 2)}
    return hl.generator(name=f"made{next(_numbers)}")(type("Made", (), {**arguments, "generate": generate}))


@pytest.fixture
def load(tmp_path):
    return lambda generator, **keywords: st.load_kernel(sc.build(generator, tmp_path, sms=SMS, **keywords).saved_kernel)


def command(*words, cwd):
    return subprocess.run([sys.executable, "-m", "sylvite.compiler", *words], cwd=cwd, capture_output=True, text=True)


def test_a_library_that_is_built_again_in_place_is_the_new_one(load, device):
    x, bias = torch.randn(5, 33, device=device), torch.randn(33, device=device)
    doubles, triples = load(generators.Affine), load(generators.Affine, params={"factor": 3})
    torch.testing.assert_close(doubles(x, bias), 2 * x + bias)
    torch.testing.assert_close(triples(x, bias), 3 * x + bias)


def test_a_kernel_is_not_taken_for_one_whose_descriptor_was_closed(tmp_path):
    paths = [sc.build(generators.Affine, tmp_path / str(n), sms=SMS, params={"factor": n}).saved_kernel for n in (2, 3)]
    program = """
import os, sys, torch, sylvite.torch as st
for factor, path in enumerate(sys.argv[1:], 2):
    os.closerange(3, 256)
    assert st.load_kernel(path)(torch.ones(1, 1), torch.zeros(1)).item() == factor
"""
    subprocess.run([sys.executable, "-c", program, *paths], check=True)


def test_the_command_builds_what_a_c_program_links_and_then_finds_it_cached(tmp_path):
    folder = tmp_path / "a b;$c 'é'"
    arguments = [generators.__file__, "factor=5", "-g", "affine", "--sms", "80", "-o", folder]
    assert command(*arguments, cwd=tmp_path).stdout == f"{folder}/affine.sylvite\n"
    (folder / "main.c").write_text("""
        #include "affine.h"
        int main(void) {
            float x[2] = {1, 2}, bias[2] = {10, 20}, y[2];
            const int64_t shape[2] = {1, 2};
            const sylvite_tensor tx = sylvite_dense(x, SYLVITE_F32, SYLVITE_HOST, 2, shape),
                                 tb = sylvite_dense(bias, SYLVITE_F32, SYLVITE_HOST, 1, shape + 1),
                                 ty = sylvite_dense(y, SYLVITE_F32, SYLVITE_HOST, 2, shape);
            return affine(&tx, &tb, &ty, NULL) != SYLVITE_OK || y[0] != 15 || y[1] != 30;
        }""")
    flags = shlex.split(command("--cflags", "--libs", cwd=tmp_path).stdout)
    subprocess.run(["cc", "main.c", "libaffine.a", *flags, "-o", "main"], cwd=folder, check=True)
    subprocess.run([folder / "main"], check=True)

    first = (folder / "affine.sylvite").read_bytes()
    (folder / "affine.sylvite").unlink()
    (tmp_path / "bin").mkdir()
    for tool in ("c++", "ar", "objcopy"):
        (tmp_path / "bin" / tool).symlink_to("/bin/false")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
        assert command(*arguments, cwd=tmp_path).returncode == 0
        assert (folder / "affine.sylvite").read_bytes() == first
        arguments[1] = f"factor={random.SystemRandom().randrange(6, 2**24)}"
        assert "this command failed" in command(*arguments, cwd=tmp_path).stderr
    assert (folder / "affine.sylvite").read_bytes() == first


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "file is missing.py, but must be a Python file"),
        ([generators.__file__, "-g", "other"], "--generator is other, but .* has only scaled_scores, affine"),
        ([generators.__file__, "--name", "one"], "--name is for one library"),
        ([generators.__file__, "-g", "affine", "size=3"], r"has no GeneratorParam\(s\) named: \['size'\]"),
    ],
)
def test_the_commands_errors(words, message, tmp_path):
    done = command(*words, cwd=tmp_path)
    assert done.returncode != 0 and "Traceback" not in done.stderr and not list(tmp_path.iterdir())
    assert re.search(message, done.stderr)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"name": "a; b"}, "name is 'a; b', but must be a C identifier"),
        ({"sms": "91"}, "sms is '91', but the SM `91` is not one of 80"),
        ({"sms": []}, "sms is empty"),
        ({"autoscheduler": "Adams2019"}, "autoscheduler is 'Adams2019', but must be"),
        ({"params": {"autoscheduler.variants": 0}}, "autoscheduler.variants is `0`, but must be from 1 to 64"),
    ],
)
def test_bad_arguments_write_nothing(keywords, message, tmp_path):
    with pytest.raises((ValueError, sc.BuildError), match=message):
        sc.build(generators.Affine, tmp_path / "out", **{"sms": "80", **keywords})
    assert not list(tmp_path.iterdir())


def test_an_error_names_the_func_and_the_rule(tmp_path):
    def with_schedule(schedule):
        def generate(self):
            n, m = hl.vars("n m")
            k, gram = hl.RDom([(0, 64)]).x, hl.Func("gram")
            gram[n, m] += hl.f32(self.x[k, m]) * hl.f32(self.x[k, n])
            self.y[n, m] = gram[n, m]
            schedule(sc.Schedule().on(sc.Sm.Ampere), gram)

        return generator_of(generate, x=hl.InputBuffer(hl.BFloat(16), 2), y=hl.OutputBuffer(F32, 2))

    for schedule, kind, message in [
        (
            lambda on, f: on.tensor_cores(f).tile(100, 128, 32),
            sc.BuildError,
            r"tensor_cores\(gram\).tile\(100, .* is illegal",
        ),
        (lambda on, f: on.tensor_cores(hl.Func("unused")), sc.BuildError, "unused.*has no definition yet"),
        (lambda on, f: on.tensor_cores(f).tile(64.0, 64, 32), TypeError, "m is 64.0, but must be an integer"),
        (lambda on, f: on.tensor_cores("gram"), TypeError, "sum is a str, but must be a Func"),
        (lambda on, f: on.tensor_cores(f).when(hl.Expr(1)), sc.BuildError, "needs a boolean Expr"),
        (lambda on, f: sc.decode_e4m3(f[0, 0]), sc.BuildError, "an FP8 code must be a uint8, but .*gram"),
        (lambda on, f: 1 / 0, ZeroDivisionError, "division"),
    ]:
        with pytest.raises(kind, match=message):
            sc.build(with_schedule(schedule), tmp_path, sms="80")
    with pytest.raises(sc.BuildError, match="outside sylvite.compiler.build"):
        sc.Schedule()
    assert not list(tmp_path.iterdir())


def test_a_product_that_misses_the_tensor_cores_warns_or_fails(tmp_path):
    def generate(self):
        n, m = hl.vars("n m")
        k, gram = hl.RDom([(0, 64)]).x, hl.Func("gram")
        gram[n, m] += hl.f64(self.x[k, m]) * hl.f64(self.x[k, n])
        self.y[n, m] = hl.f32(gram[n, m])

    generator = generator_of(generate)
    with pytest.warns(UserWarning, match="the product `gram` misses the tensor cores"):
        sc.build(generator, tmp_path, sms="80")
    with pytest.raises(sc.BuildError, match="`gram` sums in float64"):
        sc.build(generator, tmp_path, sms="80", require_tensor_cores=True)


def test_every_directive_and_hand_schedule_reaches_the_back_end(tmp_path):
    def generate(self):
        f = hl.Func("f")
        f[()] = 0
        schedule = sc.Schedule()
        on = schedule.on(sc.Sm.Hopper)
        for variant in (on.tensor_cores(f), on.row_kernel(f), on.chain(f)):
            for name in (name for name in dir(variant) if not name.startswith("_") and name != "when"):
                method = getattr(variant, name)
                assert method(*[2] * (method.__code__.co_argcount - 1)) is variant
        for name in (name for name in sc.__all__ if name.startswith("schedule_")):
            with contextlib.suppress(sc.BuildError):
                getattr(sc, name)(schedule, f)
                reached.append(name)
        raise StopIteration

    reached = []
    with pytest.raises(StopIteration):
        sc.build(generator_of(generate), tmp_path, sms="80")
    assert len(reached) >= 8


def test_an_output_whose_size_is_unknown_must_be_given(load, device):
    with pytest.warns(UserWarning, match="the size of `y` along `i` does not follow from the inputs"):
        stencil = load(generators.Stencil)
    x = torch.arange(200, device=device) ** 2
    with pytest.raises(TypeError, match=r"out is None, but stencil needs it, since y.shape\[0\] does not follow"):
        stencil(x, True)
    y = x.new_empty(98)
    # A loop nest can't read a strided input where it lies.
    assert stencil(kernel=x[::2], out_=True, out=y) is y
    assert torch.equal(y, x[::2][1:-1] - x[::2][2:])
    with pytest.raises(ValueError, match="kernel is too small"):
        stencil(x[:99], True, out=y)


def test_a_declared_size_that_is_no_arithmetic_is_unknown_and_the_inputs_are_still_checked(load):
    def generate(self):
        i, r = hl.Var("i"), hl.RDom([(0, self.x.dim(0).extent())]).x
        self.y[i] = self.x[i] + hl.sum(self.x[r] * self.w[r])
        self.y.output_buffer().dim(0).set_extent(hl.select(self.n > 2, self.n, 2))

    vectors = {name: hl.InputBuffer(F32, 1) for name in "xw"}
    with pytest.warns(UserWarning, match="the size of `y`"):
        kernel = load(generator_of(generate, **vectors, n=hl.InputScalar(hl.Int(32)), y=hl.OutputBuffer(F32, 1)))
    assert kernel(torch.ones(8), torch.ones(8), 4, out=torch.empty(4)).tolist() == [9] * 4
    with pytest.raises(ValueError, match=r"w.shape\[0\] is 12, but must equal x.shape\[0\]"):
        kernel(torch.ones(8), torch.ones(12), 4, out=torch.empty(4))


@pytest.mark.parametrize("directive", ["staged", "aligned"])
def test_a_transpose_under_a_schedule_by_hand(load, device, directive):
    def generate(self):
        i, j = hl.vars("i j")
        self.y[i, j] = self.x[j, i] * 2
        getattr(sc.Schedule().on(sc.Sm.Ampere).row_kernel(self.y), directive)()

    kernel, x = load(generator_of(generate)), torch.randn(300, 72, device=device)
    for given in (x.T, x.T.contiguous()) if directive == "aligned" else (x.T,):
        assert torch.equal(kernel(given), 2 * x)


def test_a_loop_nest_may_leave_part_of_its_output_as_it_was(load, device):
    places, y = torch.tensor([7, 2], dtype=torch.int32, device=device), torch.full((10,), -1, device=device).int()
    assert load(generators.Place)(places, out=y).tolist() == [-1, -1, 1, -1, -1, -1, -1, 0, -1, -1]


def test_atomic_sums_at_loaded_places(load, device):
    x, ids = torch.randint(-9, 9, (300, 96), device=device).float(), torch.randint(-10, 10, (300,), device=device)
    assert torch.equal(load(generators.Tally)(x, ids), x.new_zeros(10, 96).index_add_(0, ids % 10, x))


def test_declared_sizes_are_the_same_for_real_and_fake_tensors(load):
    def size(a, b, least, most):
        return most(least(a * 3 - b, 40) // 2 + (a - 9) // 4 + (b - 5) % 3, 0)

    def generate(self):
        i, j = hl.vars("i j")
        self.y[i, j] = hl.f32(i + j) + self.x[0]
        self.z[i] = hl.f32(i)
        a, b = self.x.dim(0).extent(), self.b
        self.y.output_buffer().dim(1).set_extent(hl.max(hl.min(a * 3 - b, 40) / 2 + (a - 9) / 4 + (b - 5) % 3, 0))
        self.y.bound(i, 0, 4)
        self.z.output_buffer().dim(0).set_extent(self.y.output_buffer().dim(1).extent() - 1)

    arguments = {"x": hl.InputBuffer(F32, 1), "b": hl.InputScalar(hl.Int(32))}
    kernel = load(generator_of(generate, **arguments, y=hl.OutputBuffer(F32, 2), z=hl.OutputBuffer(F32, 1)))
    chance = random.Random(5)
    for a, b in ((chance.randint(1, 20), chance.randint(-9, 9)) for _ in range(200)):
        if (rows := size(a, b, min, max)) == 0:
            with pytest.raises(ValueError, match=r"these inputs make z.shape\[0\] -1"):
                kernel(torch.zeros(a), b)
            continue
        for device in ("cpu", "meta"):
            assert [each.shape for each in kernel(torch.zeros(a, device=device), b)] == [(rows, 4), (rows - 1,)]


def test_gathered_rows_at_any_alignment(load, device):
    gather, chance = load(generators.Gather), random.Random(3)
    for _ in range(40):
        rows, columns = chance.randint(1, 300), chance.choice((8, 64, 1032, 5000, chance.randint(1, 99)))
        start, pad = chance.choice((0, 0, 1, 8)), chance.choice((0, 0, 3, 8))
        table = torch.randn(50, start + columns + pad, device=device).bfloat16()[:, start : start + columns]
        shifts = torch.randn(-(-rows // 3), columns, device=device)
        shifts = shifts.T.contiguous().T if chance.random() < 0.3 else shifts
        ids = torch.randint(-5, 60, (rows,), dtype=torch.int32, device=device)
        guarded = torch.full((rows + 2, columns), torch.nan, dtype=torch.bfloat16, device=device)
        gather(ids, table, shifts, out=guarded[1:-1])
        expected = table.double()[ids.clamp(0, 49)] + shifts.double().repeat_interleave(3, 0)[:rows]
        torch.testing.assert_close(guarded[1:-1].double(), expected, rtol=2**-8, atol=0)
        assert guarded[[0, -1]].isnan().all()


def test_values_at_a_quotient_of_the_column(load, device):
    steps, chance = load(generators.Steps), random.Random(4)
    for _ in range(40):
        rows, columns = chance.randint(1, 70), chance.choice((8, 72, 1000, 40000, chance.randint(1, 999)))
        x = torch.randn(rows, columns, device=device).bfloat16()
        x = x.T.contiguous().T if chance.random() < 0.2 else x
        scales = torch.randn(rows, -(-columns // 9), device=device)
        signs = torch.randint(-1, 2, (-(-columns // 100),), dtype=torch.int32, device=device)
        guarded = torch.full((rows + 2, columns), torch.nan, dtype=torch.bfloat16, device=device)
        steps(x, scales, signs, out=guarded[1:-1])
        column = torch.arange(columns, device=device)
        scaled = x.double() * scales.double().abs()[:, column // 9]
        expected = torch.where(signs[column // 100] > 0, scaled, scaled.amax(1, keepdim=True))
        torch.testing.assert_close(guarded[1:-1].double(), expected, rtol=2**-8, atol=0)
        assert guarded[[0, -1]].isnan().all()


@needs_hopper
def test_a_kernel_for_another_sm_says_so(tmp_path):
    kernel = st.load_kernel(sc.build(generators.Affine, tmp_path, sms="120f").saved_kernel)
    with pytest.raises(
        NotImplementedError, match="`y` was built for sm_120f, which this device, an sm_90, can't run.* 90a"
    ):
        kernel(torch.ones(2, 8).cuda(), torch.ones(8).cuda())
