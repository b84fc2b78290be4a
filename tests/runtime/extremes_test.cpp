// Every operation, in every mode, on every kind of extreme data.
#include "tests/runtime/support.h"

#include <set>
#include <typeindex>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

/// What is wrong with the call on the first kind of data that shows anything.
std::string verify_on_extremes(const AnyCall &call, Testbed &testbed, Random &random) {
    for (const Data data : extreme_data) {
        std::string wrong = verify(Case{call, data, static_cast<unsigned>(random.bits())}, testbed);
        if (!wrong.empty()) return wrong;
    }
    return "";
}

TEST_ON_BOTH(extreme_products, "products are right on extreme data, with every activation and every pair of scales") {
    Random random(1);
    std::vector<AnyCall> products = stated_calls<Product>();
    std::ranges::shuffle(products, std::mt19937(1));
    // All the combinations would take minutes. A call is kept if its epilogue or its scaling is new.
    std::set<std::tuple<std::string, sylvite_type, sylvite_type, sylvite_type>> epilogues;
    std::set<std::tuple<std::type_index, bool, Scale, Scale>> scalings;
    Testbed testbed(memory);
    for (AnyCall &call : products) {
        Product &p = *call.as<Product>();
        const bool new_epilogue = epilogues.emplace(p.name(), p.a_type, p.b_type, p.out_type).second;
        const bool new_scaling = scalings.emplace(typeid(p), p.a_type == SYLVITE_BF16, p.scale_a, p.scale_b).second;
        if (!new_epilogue && !new_scaling) continue;
        // Two blocks of scales along k, and along one of the others.
        std::tie(p.m, p.n, p.k) = random.coin() ? std::tuple(9, 130, 136) : std::tuple(130, 9, 136);
        p.take_all_extras();
        if (p.bias_type != 0 && random.coin()) p.bias_type = 0;
        CHECK_THAT(verify_on_extremes(call, testbed, random), Equals(""));
    }
}

TEST_ON_BOTH(extreme_rows, "row operations are right on extreme data, in every type and mode") {
    Random random(1);
    Testbed testbed(memory);
    for (const AnyCall &stated : stated_calls<RowCall>()) {
        for (const auto &[lines, length, has_extras] : {std::tuple(34, 37, true), {8, 1032, false}}) {
            AnyCall call = stated;
            RowCall &c = *call.as<RowCall>();
            std::tie(c.rows, c.columns) =
                c.along == Along::columns ? std::pair(length, lines) : std::pair(lines, length);
            if (has_extras) c.take_all_extras();
            CHECK_THAT(verify_on_extremes(call, testbed, random), Equals(""));
        }
    }
}

TEST_ON_BOTH(every_position, "row operations find a peak at each position") {
    // On the GPU, a row of 1024 spans several warps.
    const int64_t width = memory == SYLVITE_HOST ? 136 : 1024;
    Testbed testbed(memory);
    for (AnyCall &call : stated_calls<RowCall>()) {
        RowCall &c = *call.as<RowCall>();
        const bool repeats_another = c.other != SYLVITE_F32 && c.other != SYLVITE_E4M3;
        if (c.along == Along::everything || repeats_another) continue;
        c.rows = c.columns = width;
        if (auto *norm = call.as<Norm>())
            std::tie(norm->has_weight, norm->has_bias) = std::pair(true, norm->is_centred);
        CHECK_THAT(verify(Case{call, Data::peaks}, testbed), Equals(""));
    }
}

} // namespace
} // namespace sylvite::oracle
