#include "backend/algorithm/inlining.h"
#include "backend/host/standalone.h"
#include "backend/routes/loops/assumptions.h"
#include "backend/routes/loops/route.h"
#include "backend/routes/routes.h"
#include "compiler/autoscheduler/autoschedule.h"
#include "compiler/autoscheduler/partition.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace sylvite::backend {
namespace {

TEST_CASE("a construct that the GPU can't run is named") {
    const ImageParam x(Int(32), 1, "x");
    const Var i("i"), block("block"), thread("thread");
    Func out("out");
    const char *message = "";
    const auto on_gpu = [&](const Expr &value) {
        out(i) = value;
        out.gpu_tile(i, block, thread, 32);
    };
    SECTION("print") {
        on_gpu(print(x(i)));
        message = "print()";
    }
    SECTION("an extern function") {
        on_gpu(Call::make(Int(32), "my_function", {x(i)}, Call::PureExtern));
        message = "a call to `my_function`";
    }
    SECTION("a constant Buffer") {
        const Buffer<int> table(std::vector{256}, "table");
        on_gpu(table(x(i) & 255));
        message = "the constant Buffer `table`";
    }
    SECTION("an atomic Tuple") {
        const RDom r(0, 100);
        out(i) = {0, 1};
        const Expr bin = clamp(x(r), 0, 7);
        out(bin) = {out(bin)[1] + 1, out(bin)[0]};
        out.update().atomic(true).gpu_tile(r, RVar("outer"), RVar("inner"), 32);
        message = "needs a mutex";
    }
    SECTION("no GPU schedule") {
        out(i) = x(i);
        message = "has no GPU schedule";
    }
    const auto compile = [&] {
        Pipeline pipeline(out);
        KernelBuild build; // With no architectures, nothing reaches NVRTC.
        build.library = "test";
        apply_routes(pipeline, take_directives(pipeline), build, true);
        try {
            pipeline.compile_to_module({x}, "f", Target("host-cuda-cuda_capability_80-user_context"));
        } catch (const Halide::Error &error) {
            throw std::runtime_error(error.what());
        }
    };
    CHECK_THROWS_WITH(compile(), Catch::Matchers::ContainsSubstring(message));
}

TEST_CASE("a serial Func between two thread loops moves into the inner one") {
    const Var x("x"), y("y"), xo("xo"), yo("yo"), xi("xi"), yi("yi");
    Func ramp("ramp"), out("out");
    ramp(x, y) = x + y;
    out(x, y) = ramp(x, y) + ramp(x + 1, y);
    out.gpu_tile(x, y, xo, yo, xi, yi, 8, 4);
    const auto moved_from = [&](const Var &level) {
        ramp.compute_at(out, level);
        prepare_loop_nests(Algorithm(Pipeline(out), true), {});
        return locked(ramp.function().schedule().compute_level()).var().name();
    };
    CHECK(moved_from(yi) == xi.name());
    CHECK(moved_from(xo) == xo.name());
}

TEST_CASE("an index is narrowed only while no term of it could overflow") {
    const Expr thread = variable("thread"), offset = variable("offset", Int(64));
    const Stmt store = Store::make("tile", 1, cast<int64_t>(thread) * 3 + offset, Parameter(), const_true(), {});
    const Stmt loop = For::make("thread", 0, 32, ForType::GPUThread, ::Halide::Partition::Auto, DeviceAPI::CUDA, store);
    const Specialised narrow =
        narrow_indices(Allocate::make("tile", Int(32), MemoryType::GPUShared, {128}, const_true(), loop));
    CHECK(narrow.loops.as<Allocate>()->body.as<For>()->body.as<Store>()->index.type() == Int(32));
    const auto holds = [&](int64_t value) { return can_prove(substitute("offset", Expr(value), narrow.condition)); };
    CHECK(holds(-1000));
    CHECK(!holds(int64_t{1} << 31));
    CHECK(!holds(-(int64_t{1} << 31)));
}

/// Each level doubles the one before along both dimensions, with two taps for each.
Func upsampled(Func last, int levels) {
    const Var x("x"), y("y");
    for (int level = 0; level < levels; level++) {
        Func across("across"), next("level");
        across(x, y) = last(x / 2, y) + last((x + 1) / 2, y);
        next(x, y) = across(x, y / 2) + across(x, (y + 1) / 2);
        last = next;
    }
    return last;
}

TEST_CASE("the autoscheduler stores some levels of a deep pyramid, and gives them to the fallback") {
    const ImageParam in(Float(32), 2, "in");
    Algorithm algorithm(Pipeline(upsampled(in, 16)), true);
    const Partition parts = partition(algorithm, Estimates(algorithm));
    CHECK(parts.leftovers.size() >= 5);
    for (const Leftover &leftover : parts.leftovers) {
        CHECK_THAT(leftover.reason, Catch::Matchers::ContainsSubstring("it resamples"));
        CHECK(find_outermost(algorithm.expand(leftover.func.values()[0]), as_access).size() <= 64);
    }
}

TEST_CASE("a Func that is read at coordinates with no bounds stays inlined") {
    const ImageParam in(Float(32), 2, "in"), flow(Int(32), 2, "flow");
    const Var x("x"), y("y");
    const Func smooth = upsampled(BoundaryConditions::repeat_edge(in), 4);
    Func out("out");
    const auto stored_for = [&](const Expr &shift) {
        out(x, y) = smooth(x + shift, y);
        const Algorithm algorithm(Pipeline(out), true);
        limit_inlining(algorithm);
        return std::ranges::count_if(algorithm.funcs(), is_computed_at_root);
    };
    SECTION("unbounded") {
        CHECK(stored_for(flow(x, y)) == 0);
    }
    SECTION("clamped") {
        CHECK(stored_for(clamp(flow(x, y), -8, 8)) == 1);
    }
}

TEST_CASE("a grid over space and brightness gets the fallback's tiles, of sizes that a block can have") {
    ImageParam in(Float(32), 2, "in");
    Param<float> bins("bins");
    const Var x("x"), y("y"), z("z"), c("c");
    const RDom cell(0, 8, 0, 8);
    Func brightness("brightness"), bin("bin"), grid("grid"), smooth("smooth"), sliced("sliced"), out("out");
    brightness(x, y) = BoundaryConditions::repeat_edge(in)(x, y);
    SECTION("whose depth follows from a Func's values") {
        bin(x, y) = cast<int>(clamp(brightness(x, y), 0, 1) * bins);
    }
    SECTION("whose depth is estimated") {
        bin(x, y) = clamp(cast<int>(brightness(x, y) * bins), 0, cast<int>(cast<uint8_t>(in(0, 0))));
        for (const Func &f : {grid, smooth}) f.function().schedule().estimates().push_back({z.name(), -1, 12, {}, {}});
    }
    const Expr px = 8 * x + cell.x, py = 8 * y + cell.y, depth = bin(x, y);
    grid(x, y, z, c) = 0.0F;
    grid(x, y, bin(px, py), c) += select(c == 0, brightness(px, py), 1.0F);
    smooth(x, y, z, c) = grid(x, y, z - 1, c) + grid(x, y, z, c) + grid(x, y, z + 1, c);
    sliced(x, y, c) = smooth(x / 8, y / 8, depth, c) + smooth(x / 8 + 1, y / 8, depth, c) +
                      smooth(x / 8, y / 8 + 1, depth, c) + smooth(x / 8, y / 8, depth + 1, c);
    out(x, y) = sliced(x, y, 0) / sliced(x, y, 1);
    in.set_estimates({{0, 1536}, {0, 2560}});
    out.set_estimates({{0, 1536}, {0, 2560}});
    bins.set_estimate(10.0F);

    Pipeline pipeline(out);
    const std::string source = autoschedule(pipeline, Target("host-cuda-cuda_capability_80"), {}, {}, true);
    CHECK_THAT(source, Catch::Matchers::ContainsSubstring("`sliced` goes to Mullapudi2016"));
    int64_t threads = 1;
    const StageSchedule loops = sliced.function().definition().schedule();
    for (const Dim &loop : loops.dims())
        if (loop.for_type == ForType::GPUThread)
            threads *= as_const_int(std::ranges::find(loops.splits(), loop.var, &Split::inner)->factor).value_or(0);
    CHECK((threads >= 32 && threads <= 1024));
}

} // namespace
} // namespace sylvite::backend
