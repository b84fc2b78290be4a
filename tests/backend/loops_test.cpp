#include "backend/host/standalone.h"
#include "backend/routes/loops/route.h"
#include "backend/routes/routes.h"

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
        KernelBuild build{"test", {}, {}, {}, {}, {}}; // With no architectures, nothing reaches NVRTC.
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

} // namespace
} // namespace sylvite::backend
