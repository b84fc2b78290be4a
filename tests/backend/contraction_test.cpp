#include "backend/routes/contraction/match.h"
#include "backend/routes/contraction/misses.h"
#include "backend/routes/contraction/request.h"
#include "backend/routes/contraction/tiling.h"

#include <sylvite/fp8.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace sylvite::backend {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Fixture {
    ImageParam a{BFloat(16), 2, "a"}, b{BFloat(16), 2, "b"}, half{Float(16), 2, "half"};
    ImageParam a8{UInt(8), 2, "a8"}, b8{UInt(8), 2, "b8"}, scale{Float(32), 2, "scale"};
    Var n{"n"}, m{"m"}, i{"i"};
    RDom k{0, a.dim(0).extent(), "k"};
    Func acc{"acc"}, out{"out"};
    std::unique_ptr<Algorithm> algorithm; // Of the last match.

    Expr product() { return cast<float>(a(k, m)) * cast<float>(b(k, n)); }
    Expr fp8_product() { return decode_e4m3(a8(k, m)) * decode_e5m2(b8(k, n)); }

    Contraction match(const Func &sum) {
        algorithm = std::make_unique<Algorithm>(Pipeline(out), true);
        return match_contraction(*algorithm, contraction_output(*algorithm, sum.function()));
    }

    Contraction match_term(const Expr &term) {
        acc(n, m) += term;
        out(n, m) = cast<bfloat16_t>(acc(n, m));
        return match(acc);
    }

    /// Derives what `direct` asks for, on a new pipeline of `term`.
    Tiling derive(Sm family, const Expr &term, const std::function<void(TensorCores)> &direct) {
        acc = Func("acc");
        out = Func("out");
        acc(n, m) += term;
        out(n, m) = cast<bfloat16_t>(acc(n, m));
        return derive_defined(family, direct);
    }

    /// Likewise, on `acc` and `out` as they are defined.
    Tiling derive_defined(Sm family, const std::function<void(TensorCores)> &direct) {
        const Contraction contraction = match(acc);
        const Pipeline pipeline(out);
        direct(Schedule(pipeline).on(family).tensor_cores(acc));
        const abi::Architecture architecture =
            family == Sm::Hopper ? abi::Architecture{90, 'a'} : abi::Architecture{family == Sm::Ada ? 89 : 80, 0};
        const TensorCoreDirective directive = Directives::of(pipeline).tensor_cores[0];
        return derive_tiling(directive, contraction, analyse_epilogue(*algorithm, contraction),
                             readers_of(*algorithm, contraction, directive.streamed), architecture);
    }
};

bool reads(const Operand &operand, const char *buffer) {
    const std::optional<LinearAccess> &matrix = operand.parts.at(0).matrix;
    return matrix && uses(matrix->address, {concat(buffer, ".buffer")});
}

TEST_CASE_METHOD(Fixture, "a contraction matches however it is spelled") {
    Func sum_func = acc;
    SECTION("with +=") {
        acc(n, m) += product();
        out(n, m) = acc(n, m);
    }
    SECTION("with the operands exchanged, and the sum last") {
        acc(n, m) = 0.0F;
        acc(n, m) = cast<float>(b(k, n)) * cast<float>(a(k, m)) + acc(n, m);
        out(n, m) = acc(n, m);
    }
    SECTION("with sum(), through wrappers") {
        Func wide("wide"), flipped("flipped");
        wide(n, m) = cast<float>(a(n, m));
        flipped(n, m) = cast<float>(b(m, n));
        out(n, m) = max(sum(wide(k, m) * flipped(n, k)), 0);
        sum_func = out;
    }
    SECTION("with the sum's variables exchanged, under strict_float") {
        acc(m, n) += strict_float(product());
        out(n, m) = acc(m, n);
    }
    SECTION("as the output itself") {
        out(n, m) += product();
        sum_func = out;
    }
    const Contraction c = match(sum_func);
    CHECK(reads(c.a, "a"));
    CHECK(reads(c.b, "b"));
    CHECK(c.a.formats == std::vector<std::string>{"bf16"});
    CHECK(c.batch.empty());
}

TEST_CASE_METHOD(Fixture, "each variable goes to the operands that use it") {
    const ImageParam left(BFloat(16), 3, "left"), right(BFloat(16), 3, "right");
    SECTION("one operand's joins its rows") {
        out(n, m, i) += cast<float>(left(k, m, i)) * cast<float>(b(k, n));
        const Contraction c = match(out);
        CHECK((c.batch.empty() && c.m.extents.size() == 2));
    }
    SECTION("both operands' is a batch") {
        out(n, m, i) += cast<float>(left(k, m, i)) * cast<float>(right(k, n, i / 4));
        CHECK(match(out).batch.size() == 1);
    }
    SECTION("one that only chooses a matrix groups the rows") {
        const ImageParam expert(Int(32), 1, "expert");
        CHECK(match_term(cast<float>(a(k, m)) * cast<float>(right(k, n, clamp(expert(m), 0, 7)))).is_grouped());
    }
}

TEST_CASE_METHOD(Fixture, "where() may bound a batch's k, or leave out a row that chooses its weight") {
    const ImageParam stack(BFloat(16), 3, "stack"), index(Int(32), 1, "index");
    const auto match_batches = [&] {
        out(n, m, i) += cast<float>(stack(k, m, i)) * cast<float>(stack(k, n, i));
        return match(out);
    };
    SECTION("a bound that is the largest int does not wrap") {
        k.where(k <= index(i));
        const Expr end = match_batches().summed.end;
        CHECK(as_const_int(simplify(algorithm->replace(end, {{find_outermost(end, as_access).at(0), INT32_MAX}}))) ==
              INT32_MAX);
    }
    SECTION("a test of the batch") {
        k.where(index(i) != 0);
        const SummedPart part = match_batches().summed;
        CHECK((!part.is_whole() && !part.bounds_k()));
    }
    SECTION("but not every other k") {
        k.where(k % 2 == index(i));
        CHECK_THROWS_WITH(match_batches(), ContainsSubstring("give each batch an interval"));
    }
    SECTION("a row, whose group's bias is then loaded once a tile") {
        const Expr expert = clamp(index(m), 0, 7);
        k.where(index(m) >= 0);
        acc(n, m) += cast<float>(a(k, m)) * cast<float>(stack(k, n, expert)) * scale(n, expert);
        out(n, m) = acc(n, m) + cast<float>(b(n, expert));
        const Contraction c = match(acc);
        const Epilogue epilogue = analyse_epilogue(*algorithm, c);
        CHECK((!is_const_one(c.summed.of_row) && epilogue.n_broadcasts.size() == 2 && epilogue.aux_operands.empty()));
    }
    SECTION("but not a row that shares its tile's weight with any other") {
        k.where(index(m) >= 0);
        CHECK_THROWS_WITH(match_term(product()), ContainsSubstring("a row that chooses its weight"));
    }
}

TEST_CASE_METHOD(Fixture, "an operand takes the narrowest type that holds it exactly") {
    using Formats = std::vector<std::string>;
    SECTION("8-bit integers") {
        const Contraction c = match_term(cast<int>(a8(k, m)) * cast<int>(cast<int8_t>(b8(k, n))));
        CHECK((c.sum_type == Int(32) && c.a.formats == Formats{"u8"} && c.b.formats == Formats{"i8"}));
    }
    SECTION("4-bit codes") {
        const Contraction c = match_term(cast<float>(a(k, m)) * cast<float>((b8(k / 2, n) >> (k % 2 * 4)) & 15));
        CHECK((c.b.formats == Formats{"bf16"} && c.terms() == 1 && !c.b.is_matrix));
    }
    SECTION("FP32, in terms") {
        const Contraction c = match_term(scale(k, m) * scale(k, n));
        CHECK((c.a.formats == Formats{"bf16"} && c.terms() == 6));
    }
    SECTION("two 16-bit types, in terms") {
        CHECK(match_term(cast<float>(a(k, m)) * cast<float>(half(k, n))).terms() > 1);
    }
}

TEST_CASE_METHOD(Fixture, "a product that misses the tensor cores is named, with the reason") {
    KernelBuild build;
    build.requires_tensor_cores = true;
    const auto report = [&](const Names &computed) {
        Algorithm whole(Pipeline(out), true);
        report_missed_products(whole, computed, build);
    };
    SECTION("one that no line names") {
        out(n, m) += product();
        CHECK_THROWS_WITH(report({}), ContainsSubstring("`out` misses the tensor cores: no tensor_cores() line"));
        CHECK_NOTHROW(report({out.name()}));
    }
    SECTION("one that they can't compute") {
        out(n, m) += cast<double>(a(k, m)) * cast<double>(b(k, n));
        CHECK_THROWS_WITH(report({}), ContainsSubstring("misses the tensor cores: `out` sums in float64"));
    }
    SECTION("a sum that is no product") {
        out(m) += cast<float>(a(k, m));
        CHECK_NOTHROW(report({}));
    }
}

TEST_CASE_METHOD(Fixture, "scales are sorted by what they vary along") {
    const Contraction c = match_term(decode_e4m3(a8(k, m)) * scale(k / 128, m) *
                                     (decode_e5m2(b8(k, n)) / scale(k / 256, n / 128)) * scale(0, n));
    CHECK(c.a.formats == std::vector<std::string>{"e4m3"});
    CHECK(c.b.formats == std::vector<std::string>{"e5m2"});
    CHECK(c.a.scale_span == 1);
    CHECK(c.b.scale_span == 128);
    CHECK(analyse_epilogue(*algorithm, c).n_broadcasts.size() == 1);
}

TEST_CASE_METHOD(Fixture, "an unmatched algorithm is told what to change") {
    SECTION("a product in BF16") {
        CHECK_THROWS_WITH(match_term(cast<float>(a(k, m) * b(k, n))),
                          ContainsSubstring("each cast before it is multiplied"));
    }
    SECTION("a sum in double") {
        CHECK_THROWS_WITH(match_term(cast<double>(a(k, m)) * cast<double>(b(k, n))),
                          ContainsSubstring("sums in float64"));
    }
    SECTION("one operand") {
        CHECK_THROWS_WITH(match_term(cast<float>(a(k, m + n))), ContainsSubstring("a product of 2"));
    }
    SECTION("no variable of its own") {
        CHECK_THROWS_WITH(match_term(cast<float>(a(k, m)) * cast<float>(b(k, m))),
                          ContainsSubstring("which the other lacks"));
    }
    SECTION("a where clause") {
        k.where(k < m);
        CHECK_THROWS_WITH(match_term(product()), ContainsSubstring("put a select inside the operand that it masks"));
    }
    SECTION("no sum") {
        out(n, m) = a(n, m);
        CHECK_THROWS_WITH(match(out), ContainsSubstring("holds no sum"));
    }
}

TEST_CASE_METHOD(Fixture, "what follows from a schedule is derived") {
    const Tiling large = derive(Sm::Hopper, product(), [](TensorCores t) { t.tile(128, 256, 64).cluster(2, 1); });
    CHECK(tiling_name(large) == "128x256x64_s4_c2x1");
    CHECK((large.persistent && large.threads == 384 && large.shared_bytes <= 227 * 1024));
    CHECK(derive(Sm::Hopper, fp8_product(), [](TensorCores t) { t.tile(128, 128, 128); }).promotes);
    CHECK(
        !derive(Sm::Hopper, fp8_product(), [](TensorCores t) { t.tile(128, 128, 128).fast_accumulation(); }).promotes);
    CHECK(derive(Sm::Ada, fp8_product(), [](TensorCores t) { t.tile(128, 128, 128); }).promotes);
    CHECK(!derive(Sm::Ampere, fp8_product(), [](TensorCores t) { t.tile(128, 128, 128); }).native_fp8);
}

TEST_CASE_METHOD(Fixture, "a tile that narrows m transposes its sums only for an epilogue that needs that") {
    const auto fitted = [](int columns) {
        return [=](TensorCores t) { t.tile(256, columns, 64).swap_operands().narrow_to(32, 8); };
    };
    acc(n, m) += product();
    SECTION("a plain one does not") {
        out(n, m) = acc(n, m);
        CHECK_FALSE(derive_defined(Sm::Hopper, fitted(128)).transposes_sums);
    }
    SECTION("neighbours do, and keep as many stages") {
        out(n, m) = acc(n, m) * acc(n ^ 64, m);
        const Tiling tiling = derive_defined(Sm::Hopper, fitted(128));
        CHECK((tiling.transposes_sums && tiling.stages == 4 && tiling.store_buffers == 2));
    }
    SECTION("each of two sums needs whole runs for every thread") {
        out(n, m) = acc(2 * n, m) * acc(2 * n + 1, m);
        CHECK_THROWS_WITH(
            derive_defined(Sm::Hopper, [](TensorCores t) { t.tile(64, 192, 64).swap_operands().narrow_to(32); }),
            ContainsSubstring("make that a multiple of 64"));
    }
}

TEST_CASE_METHOD(Fixture, "a fold of rows leaves a persistent tile its widths") {
    const RDom j(0, b.dim(1).extent());
    acc(n, m) += product();
    out(m) = sum(acc(j, m) * acc(j, m));
    const Tiling tiling = derive_defined(Sm::Hopper, [](TensorCores t) { t.tile(128, 128, 64).narrow_to(48); });
    CHECK((tiling.narrowest == 48 && tiling.width_step == 16));
}

TEST_CASE_METHOD(Fixture, "an illegal schedule is told what to change") {
    const auto refuses = [&](Sm family, const Expr &term, const char *message,
                             const std::function<void(TensorCores)> &direct) {
        CHECK_THROWS_WITH(derive(family, term, direct), ContainsSubstring(message));
    };
    refuses(Sm::Hopper, product(), "add .tile(m, n, k)", [](TensorCores) {});
    refuses(Sm::Hopper, product(), "it must be 64", [](TensorCores t) { t.tile(128, 128, 32); });
    refuses(Sm::Hopper, product(), "add swap_operands()", [](TensorCores t) { t.tile(16, 128, 64); });
    refuses(Sm::Hopper, product(), "use fewer stages", [](TensorCores t) { t.tile(128, 256, 64).stages(5); });
    refuses(Sm::Hopper, product(), "256 registers", [](TensorCores t) { t.tile(128, 256, 64).ping_pong(); });
    refuses(Sm::Hopper, product(), "cluster(3, 1)", [](TensorCores t) { t.tile(128, 128, 64).cluster(3, 1); });
    refuses(Sm::Hopper, product(), "needs two FP8 operands",
            [](TensorCores t) { t.tile(128, 128, 64).fast_accumulation(); });
    refuses(Sm::Hopper, fp8_product(), "with promotion", [](TensorCores t) { t.tile(256, 256, 128); });
    refuses(Sm::Hopper, product(), "at most 128", [](TensorCores t) { t.tile(256, 128, 64).streamed(); });
    refuses(Sm::Hopper, product(), "1, 2, 4 or 8", [](TensorCores t) { t.tile(16, 128, 256).streamed(3); });
    refuses(Sm::Hopper, product(), "at least 128", [](TensorCores t) { t.tile(16, 64, 64).streamed(4); });
    refuses(Sm::Hopper, product(), "1 by 2 to 4", [](TensorCores t) { t.tile(16, 128, 256).streamed(4).warps(1, 8); });
    refuses(Sm::Hopper, fp8_product() * scale(k / 128, m), "remove fast_accumulation()",
            [](TensorCores t) { t.tile(128, 128, 128).fast_accumulation(); });
    refuses(Sm::Ampere, product(), "need Sm::Hopper", [](TensorCores t) { t.tile(128, 128, 32).cluster(2, 1); });
    refuses(Sm::Ampere, product(), "multiples of 16 x 16", [](TensorCores t) { t.tile(128, 128, 32).warps(3, 1); });
    refuses(Sm::Ampere, product(), "must be 16 or 32", [](TensorCores t) { t.tile(64, 16, 32).direct(); });
    refuses(Sm::Hopper, product(), "only a tile", [](TensorCores t) { t.tile(16, 16, 32).split_k(2).direct(); });
    refuses(Sm::Hopper, fp8_product(), "two 16-bit operands", [](TensorCores t) { t.tile(16, 16, 32).direct(); });
    refuses(Sm::Ada, product(), "sm_89 has 101376", [](TensorCores t) { t.tile(128, 256, 64).stages(3); });
}

TEST_CASE_METHOD(Fixture, "Halide alone refuses a Sylvite schedule") {
    out(n, m) += product();
    Pipeline pipeline(out);
    Schedule(pipeline).on(Sm::Hopper).tensor_cores(out).tile(128, 128, 64);
    CHECK_THROWS_WITH(pipeline.compile_to_module({a, b}, "f"), ContainsSubstring("sylvite_add_library()"));
}

} // namespace
} // namespace sylvite::backend
