"""Generators for the tests of the compiler. The first is also the source of saved_kernels/format_1.sylvite.xz."""

import halide as hl

import sylvite.compiler as sc

BF16, F32 = hl.BFloat(16), hl.Float(32)


@hl.generator(name="scaled_scores")
class ScaledScores:
    """An FP8 product, and a second kernel that encodes each row by its largest magnitude."""

    x = hl.InputBuffer(hl.UInt(8), 2)
    weight = hl.InputBuffer(hl.UInt(8), 2)
    scale = hl.InputScalar(F32)
    spare = hl.InputScalar(hl.Int(16))
    codes = hl.OutputBuffer(hl.UInt(8), 2)
    peaks = hl.OutputBuffer(F32, 1)

    def generate(self):
        n, m = hl.vars("n m")
        product, scores, peak = hl.funcs("product scores peak")
        k = hl.RDom([(0, self.x.dim(0).extent())]).x
        product[n, m] += sc.decode_e4m3(self.x[k, m]) * sc.decode_e4m3(self.weight[k, n])
        scores[n, m] = product[n, m] * self.scale
        columns = self.weight.dim(1).extent() - self.spare
        peak[m] = hl.maximum(hl.abs(scores[hl.RDom([(0, columns)]).x, m]))
        self.codes[n, m] = sc.encode_e5m2(scores[n, m] / peak[m])
        self.peaks[m] = peak[m]
        self.codes.output_buffer().dim(0).set_extent(columns)

        scores.compute_root()
        schedule = sc.Schedule()
        schedule.on(sc.Sm.Hopper).tensor_cores(product).tile(64, 64, 128).split_k(4)
        schedule.on(sc.Sm.Ampere).tensor_cores(product).tile(64, 64, 64)
        schedule.on(sc.Sm.Ampere).row_kernel([self.codes, self.peaks]).vectors(2).split(32)


@hl.generator(name="affine")
class Affine:
    factor = hl.GeneratorParam(2)
    x = hl.InputBuffer(F32, 2)
    bias = hl.InputBuffer(F32, 1)
    y = hl.OutputBuffer(F32, 2)

    def generate(self):
        n, m = hl.vars("n m")
        self.y[n, m] = self.x[n, m] * self.factor + self.bias[n]


@hl.generator(name="stencil")
class Stencil:
    """A loop nest, whose output's size is unknown, and whose inputs have names that Python or the operator reserve."""

    kernel = hl.InputBuffer(hl.Int(64), 1)
    out = hl.InputScalar(hl.Bool())
    y = hl.OutputBuffer(hl.Int(64), 1)

    def generate(self):
        i, block, thread = hl.vars("i block thread")
        self.y[i] = hl.select(self.out, self.kernel[i + 1] - self.kernel[i + 2], 7)
        self.y.gpu_tile(i, block, thread, 64, hl.TailStrategy.GuardWithIf)


@hl.generator(name="place")
class Place:
    """A loop nest that writes some of its output, and leaves the rest."""

    places = hl.InputBuffer(hl.Int(32), 1)
    y = hl.OutputBuffer(hl.Int(32), 1)

    def generate(self):
        r, block, thread = hl.RDom([(0, self.places.dim(0).extent())]).x, hl.RVar("block"), hl.RVar("thread")
        self.y[hl.Var("i")] = hl.undef(hl.Int(32))
        self.y[hl.clamp(self.places[r], 0, 9)] = r
        self.y.update().allow_race_conditions().gpu_tile(r, block, thread, 32, hl.TailStrategy.GuardWithIf)
        self.y.output_buffer().dim(0).set_extent(10)


@hl.generator(name="tally")
class Tally:
    """Atomic sums whose load and store Halide names apart."""

    x = hl.InputBuffer(F32, 2)
    ids = hl.InputBuffer(hl.Int(64), 1)
    y = hl.OutputBuffer(F32, 2)

    def generate(self):
        r, fused, block, thread = hl.RDom([(0, 96), (0, 300)]), hl.RVar("fused"), hl.RVar("block"), hl.RVar("thread")
        i, row = hl.Var("i"), hl.Func("row")
        row[i] = hl.clamp(hl.i32(hl.select(self.ids[i] < 0, self.ids[i] + 10, self.ids[i])), 0, 9)
        self.y[hl.Var("n"), i] = 0.0
        self.y[r.x, row[r.y]] += self.x[r.x, r.y]
        self.y.update().atomic(True).fuse(r.x, r.y, fused).gpu_tile(
            fused, block, thread, 256, hl.TailStrategy.GuardWithIf
        )
        self.y.output_buffer().dim(0).set_extent(96).dim(1).set_extent(10)


@hl.generator(name="gather")
class Gather:
    """Rows that start at a loaded index, and at a quotient."""

    ids = hl.InputBuffer(hl.Int(32), 1)
    table = hl.InputBuffer(BF16, 2)
    shifts = hl.InputBuffer(F32, 2)
    y = hl.OutputBuffer(BF16, 2)

    def generate(self):
        n, m = hl.vars("n m")
        row = hl.clamp(self.ids[m], 0, self.table.dim(1).extent() - 1)
        self.y[n, m] = hl.cast(BF16, hl.f32(self.table[n, row]) + self.shifts[n, m / 3])


@hl.generator(name="steps")
class Steps:
    """Values at two quotients of the column, whose steps fall inside vectors, in a fold and after it."""

    x = hl.InputBuffer(BF16, 2)
    scales = hl.InputBuffer(F32, 2)
    signs = hl.InputBuffer(hl.Int(32), 1)
    y = hl.OutputBuffer(BF16, 2)

    def generate(self):
        n, m = hl.vars("n m")
        scaled, peak = hl.funcs("scaled peak")
        scaled[n, m] = hl.f32(self.x[n, m]) * hl.abs(self.scales[n / 9, m])
        peak[m] = hl.maximum(scaled[hl.RDom([(0, self.x.dim(0).extent())]).x, m])
        self.y[n, m] = hl.cast(BF16, hl.select(self.signs[n / 100] > 0, hl.f32(scaled[n, m]), peak[m]))
