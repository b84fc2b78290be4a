#include "tests/pipelines/support.h"

namespace {
const Var x("x"), y("y"), xo("xo"), yo("yo"), xi("xi"), yi("yi"), lane("lane");
}

/// Shared memory, a barrier, and a boundary condition.
class Blur : public Generator<Blur> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<uint16_t, 2>> out{"out"};

    void generate() {
        const Func edged = BoundaryConditions::repeat_edge(in);
        Func across("across");
        across(x, y) = (edged(x - 1, y) + edged(x, y) + edged(x + 1, y)) / 3;
        out(x, y) = (across(x, y - 1) + across(x, y) + across(x, y + 1)) / 3;
        out.gpu_tile(x, y, xo, yo, xi, yi, 32, 8, guarded);
        across.compute_at(out, xo).gpu_threads(x, y);
    }
};

/// Native atomics, and emulated ones on bytes.
class Histogram : public Generator<Histogram> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<int32_t, 1>> counts{"counts"};
    Output<Buffer<uint8_t, 1>> last_row{"last_row"};

    void generate() {
        const RDom r(0, in.dim(0).extent(), 0, in.dim(1).extent());
        const RVar outer("outer"), inner("inner");
        const Expr bin = cast<int>(in(r.x, r.y)) % 16;
        counts(x) = 0;
        counts(bin) += 1;
        last_row(x) = cast<uint8_t>(0);
        last_row(bin) = max(last_row(bin), cast<uint8_t>(r.y));
        for (Func f : {Func(counts), Func(last_row)})
            f.update().atomic().split(r.x, outer, inner, 64, guarded).gpu_blocks(outer, r.y).gpu_threads(inner);
    }
};

/// A serial loop in each thread, and an intermediate on the device.
class Scan : public Generator<Scan> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<uint32_t, 2>> out{"out"};

    void generate() {
        const RDom r(1, in.dim(1).extent() - 1);
        Func running("running");
        running(x, y) = cast<uint32_t>(in(x, y));
        running(x, r) += running(x, r - 1);
        out(x, y) = running(x, y);
        running.compute_root().update().gpu_tile(x, xo, xi, 32, guarded);
    }
};

/// BF16 vectors through shared memory.
class Transpose : public Generator<Transpose> {
public:
    Input<Buffer<bfloat16_t, 2>> in{"in"};
    Output<Buffer<bfloat16_t, 2>> out{"out"};

    void generate() {
        Func tile("tile");
        tile(x, y) = in(x, y) + in(x, y);
        out(x, y) = tile(y, x);
        out.tile(x, y, xo, yo, xi, yi, 32, 32, guarded)
            .split(xi, xi, lane, 4)
            .vectorize(lane)
            .gpu_blocks(xo, yo)
            .gpu_threads(xi, yi);
        tile.compute_at(out, xo).split(x, x, lane, 4, guarded).vectorize(lane).gpu_threads(x, y);
    }
};

/// rfactor across the lanes of a warp, which Halide turns into shuffles.
class LaneSums : public Generator<LaneSums> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<int32_t, 1>> out{"out"};

    void generate() {
        const RDom r(0, 64);
        const RVar outer("outer"), inner("inner");
        Func total("total");
        total(y) += cast<int>(in(r, y));
        out(y) = total(y);
        Func partial = total.update().split(r, outer, inner, 32).rfactor(inner, lane);
        out.split(y, yo, yi, 1).gpu_blocks(yo).gpu_lanes(yi);
        partial.compute_at(out, yo).gpu_lanes(lane).update().gpu_lanes(lane);
    }
};

/// A Tuple.
class ArgMax : public Generator<ArgMax> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<int32_t, 1>> out{"out"};

    void generate() {
        const RDom r(0, in.dim(0).extent());
        Func best("best");
        best(y) = argmax(in(r, y));
        out(y) = best(y)[0] * 65536 + best(y)[1];
        best.compute_root().gpu_tile(y, yo, yi, 32, guarded);
    }
};

/// A serial Func between two thread loops, in the heap since it is as long as a row.
class RowScans : public Generator<RowScans> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<uint32_t, 2>> out{"out"};

    void generate() {
        const RDom r(1, in.dim(0).extent() - 1);
        Func running("running");
        running(x, y) = cast<uint32_t>(in(x, y));
        running(r, y) += running(r - 1, y);
        out(x, y) = running(x, y);
        out.gpu_tile(x, y, xo, yo, xi, yi, 8, 4, guarded);
        running.compute_at(out, yi).store_in(MemoryType::Heap);
    }
};

/// Halide numbers each call of random_uint() as the generator runs, and that runs once for each target.
class Noise : public Generator<Noise> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<uint32_t, 2>> out{"out"};

    void generate() {
        out(x, y) = random_uint() ^ cast<uint32_t>(in(x, y));
        out.gpu_tile(x, y, xo, yo, xi, yi, 32, 8, guarded);
    }
};

/// Reads on both sides of each point. The generator may say where a tensor starts, in any of Halide's ways.
class Slopes : public Generator<Slopes> {
public:
    GeneratorParam<std::string> declared{"declared", "nothing"};
    Input<Buffer<int32_t, 2>> in{"in"};
    Input<int> reach{"reach"};
    Output<Buffer<int32_t, 2>> out{"out"};

    void generate() {
        out(x, y) = (in(x + reach, y + 1) - in(x - reach, y - 1)) / 3 + (x - 9) % 7 + y;
        if (declared.value() == "input") in.dim(0).set_min(-reach).dim(1).set_min(-1);
        if (declared.value() == "output") {
            out.dim(0).set_min(reach);
            out.bound(y, 1, in.dim(1).extent() - 2);
        }
        if (!using_autoscheduler()) out.gpu_tile(x, y, xo, yo, xi, yi, 32, 4, guarded);
    }
};

/// Its levels are stored only on the GPU. Inlined, one point would take 4^10 reads.
class Pyramid : public Generator<Pyramid> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<uint32_t, 2>> out{"out"};

    void generate() {
        constexpr int levels = 5;
        Func last("finest");
        last(x, y) = cast<uint32_t>(BoundaryConditions::repeat_edge(in)(x, y));
        for (int step = 0; step < 2 * levels; step++) {
            const auto tap = [&](const Var &v, int i) { return step < levels ? 2 * v + i : (v + i) / 2; };
            Func across("across"), next("level");
            across(x, y) = last(tap(x, 0), y) + last(tap(x, 1), y);
            next(x, y) = (across(x, tap(y, 0)) + across(x, tap(y, 1))) / 4;
            if (get_target().has_gpu_feature() && step % 2 == 1 && step + 1 < 2 * levels)
                next.compute_root().gpu_tile(x, y, xo, yo, xi, yi, 16, 8, guarded);
            last = next;
        }
        out(x, y) = last(x, y);
        if (get_target().has_gpu_feature()) out.gpu_tile(x, y, xo, yo, xi, yi, 16, 8, guarded);
    }
};

/// The host loops over the rows. Each turn has an intermediate of its own, which the next kernel only reads.
class RowByRow : public Generator<RowByRow> {
public:
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<uint32_t, 1>> out{"out"};

    void generate() {
        const RDom r(0, in.dim(1).extent());
        Func tripled("tripled");
        tripled(x, y) = cast<uint32_t>(in(x, y)) * 3;
        out(x) = cast<uint32_t>(0);
        out(x) += tripled(in.dim(0).extent() - 1 - x, r);
        out.update().gpu_tile(x, xo, xi, 32, guarded).reorder(xi, xo, r);
        tripled.compute_at(out, r).gpu_tile(x, xo, xi, 32, guarded);
    }
};

/// On each route, names that are C++'s, or the printer's, or those of what the CPU variant and the header add.
class AwkwardNames : public Generator<AwkwardNames> {
public:
    Input<Buffer<bfloat16_t, 2>> a{"panel"}, b{"row_values"};
    Input<Buffer<int32_t, 1>> label{"out_0"};
    Input<Buffer<float, 1>> bias{"args_in_double"};
    Input<int> columns{"columns"}, shift{"size"};
    Output<Buffer<>> out{"out", {Float(32), Int(32)}, 1};

    void generate() {
        const RDom k(0, a.dim(0).extent()), r(0, columns);
        Func args("args"), logits("int"), picked("picked"), peak("i"), margin("picked_value");
        args(x, y) += cast<float>(a(k, y)) * cast<float>(b(k, x));
        logits(x, y) = args(x, y) + bias(x) + shift;
        picked(y) = logits(clamp(label(y), 0, columns - 1), y);
        peak(y) = -1e9F;
        peak(y) = max(peak(y), logits(r, y));
        margin(y) = peak(y) - picked(y);
        out(y) = {margin(y), cast<int>(picked(y))};
        logits_ = logits.compute_root();
        margin_ = margin;
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        s.on(Sm::Ampere).tensor_cores(logits_).tile(64, 64, 64);
        s.on(Sm::Ampere).row_kernel({margin_}).per_warp();
    }

private:
    Func logits_, margin_;
};

/// A loop nest, a row kernel and a contraction, one after the other.
class ThreeRoutes : public Generator<ThreeRoutes> {
public:
    Input<Buffer<bfloat16_t, 2>> a{"a"}, b{"b"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const RDom k(0, a.dim(1).extent());
        Func turned("turned"), lowered("lowered");
        turned(x, y) = cast<float>(a(y, x)) * 2;
        lowered(x, y) = sylvite::encode_e4m3(turned(x, y) - maximum(turned(k, y)));
        out(x, y) = sum(sylvite::decode_e4m3(lowered(k, y)) * cast<float>(b(k, x)));

        turned.compute_root().gpu_tile(x, y, xo, yo, xi, yi, 16, 16, guarded);
        lowered_ = lowered;
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        s.on(Sm::Ampere).row_kernel({lowered_}).per_warp();
        s.on(Sm::Hopper).tensor_cores(out).tile(64, 64, 64);
        s.on(Sm::Ampere).tensor_cores(out).tile(64, 64, 64);
    }

private:
    Func lowered_;
};

HALIDE_REGISTER_GENERATOR(Blur, blur)
HALIDE_REGISTER_GENERATOR(Histogram, histogram)
HALIDE_REGISTER_GENERATOR(Scan, scan)
HALIDE_REGISTER_GENERATOR(Transpose, transpose)
HALIDE_REGISTER_GENERATOR(LaneSums, lane_sums)
HALIDE_REGISTER_GENERATOR(ArgMax, arg_max)
HALIDE_REGISTER_GENERATOR(RowScans, row_scans)
HALIDE_REGISTER_GENERATOR(Noise, noise)
HALIDE_REGISTER_GENERATOR(Slopes, slopes)
HALIDE_REGISTER_GENERATOR(Pyramid, pyramid)
HALIDE_REGISTER_GENERATOR(RowByRow, row_by_row)
HALIDE_REGISTER_GENERATOR(AwkwardNames, awkward_names)
HALIDE_REGISTER_GENERATOR(ThreeRoutes, three_routes)
