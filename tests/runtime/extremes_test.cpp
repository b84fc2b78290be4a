// Every operation, in every mode, on every kind of extreme data.
#include "tests/runtime/support.h"

#include <set>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

/// What is wrong with the call on the first kind of data that shows anything.
std::string verify_on_extremes(const Call &call, Testbed &testbed, Random &random) {
    for (const Data data : extreme_data) {
        std::string wrong = verify(Case{call, data, static_cast<unsigned>(random.bits())}, testbed);
        if (!wrong.empty()) return wrong;
    }
    return "";
}

template <class Kind>
std::vector<Kind> stated_calls() {
    std::vector<Kind> all;
    for (const sylvite_pipeline *pipeline : shipped_pipelines())
        for (const Call &call : calls_of(pipeline))
            if (const auto *kind = std::get_if<Kind>(&call)) all.push_back(*kind);
    return all;
}

TEST_ON_BOTH(extreme_products, "products are right on extreme data, with every activation and every pair of scales") {
    Random random(1);
    std::vector<Product> products = stated_calls<Product>();
    std::ranges::shuffle(products, std::mt19937(1));
    // All the combinations would take minutes. A call is kept if its epilogue or its scaling is new.
    std::set<std::array<int, 5>> epilogues, scalings;
    Testbed testbed(memory);
    for (Product p : products) {
        const auto operation = static_cast<int>(p.operation);
        const bool new_epilogue =
            epilogues.insert({operation, p.a_type * 16 + p.b_type, p.out_type, p.activation, p.residual}).second;
        const bool new_scaling =
            scalings
                .insert({operation, p.a_type == SYLVITE_BF16, static_cast<int>(p.scale_a), static_cast<int>(p.scale_b)})
                .second;
        if (!new_epilogue && !new_scaling) continue;
        // Two blocks of scales along k, and along one of the others.
        std::tie(p.m, p.n, p.k) = random.coin() ? std::tuple(9, 130, 136) : std::tuple(130, 9, 136);
        p.bias_type = p.operation == Operation::matmul || random.coin() ? 0 : p.out_type;
        if (p.operation == Operation::scaled_mm) {
            p.amax = true;
            p.scale_result = sylvite_type_bytes(p.out_type) == 1;
            if (p.scale_result && p.bias_type != 0) p.bias_type = SYLVITE_F32;
        }
        CHECK_THAT(verify_on_extremes(p, testbed, random), Equals(""));
    }
}

TEST_ON_BOTH(extreme_rows, "row operations are right on extreme data, in every type and mode") {
    Random random(1);
    Testbed testbed(memory);
    for (RowCase c : stated_calls<RowCase>()) {
        for (const auto &[lines, length] : {std::pair(34, 37), {8, 1032}}) {
            std::tie(c.rows, c.columns) =
                c.along == Along::columns ? std::pair(length, lines) : std::pair(lines, length);
            c.weight = c.normalises() && !c.weight;
            c.bias = c.weight && !c.quantizes();
            CHECK_THAT(verify_on_extremes(c, testbed, random), Equals(""));
        }
    }
}

TEST_ON_BOTH(every_position, "row operations find a peak at each position") {
    // On the GPU, a row of 1024 spans several warps.
    const int64_t width = memory == SYLVITE_HOST ? 136 : 1024;
    Testbed testbed(memory);
    for (RowCase c : stated_calls<RowCase>()) {
        const bool repeats_another = c.other != SYLVITE_F32 && c.other != SYLVITE_E4M3;
        if (c.along == Along::everything || c.operation == RowOperation::dequantize || repeats_another) continue;
        c.rows = c.columns = width;
        c.weight = c.normalises();
        c.bias = c.operation == RowOperation::layer_norm;
        CHECK_THAT(verify(Case{c, Data::peaks}, testbed), Equals(""));
    }
}

} // namespace
} // namespace sylvite::oracle
