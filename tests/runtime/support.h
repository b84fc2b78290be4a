#pragma once
#include "abi/kernel_table.h"
#include "tools/check/numbers.h"
#include "tools/check/sweep.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cmath>

namespace sylvite::oracle {

using Catch::Matchers::ContainsSubstring;
using Values = std::vector<double>;

inline void need_gpu() {
    if (!usable_gpu()) SKIP("there is no GPU");
}

/// The pipeline's variants that this GPU can run; for host memory, "cpu".
inline std::vector<std::string> variants_for(const sylvite_pipeline *pipeline, sylvite_memory memory) {
    std::vector<std::string> names = variant_names(pipeline);
    std::erase_if(names, [&](const std::string &name) {
        if (memory == SYLVITE_HOST || name == "cpu") return (memory == SYLVITE_HOST) != (name == "cpu");
        const int sm = std::stoi(name.substr(3)), here = usable_gpu().value_or(Device()).sm;
        const char suffix = name[name.find('.') - 1];
        return !abi::Architecture{sm, suffix >= 'a' ? suffix : '\0'}.runs_on(here);
    });
    return names;
}

inline Options forcing(const std::string &variant) {
    Options options;
    options.variant = variant.c_str();
    return options;
}

/// `a`, of `m` rows, times the transpose of `b`, of `n`.
inline Values product_of(const Values &a, const Values &b, int64_t m, int64_t n) {
    const int64_t k = std::ssize(a) / m;
    Values product(m * n);
    for (int64_t i = 0; i < m * n; i++)
        for (int64_t j = 0; j < k; j++) product[i] += a[i / n * k + j] * b[i % n * k + j];
    return product;
}

/// A call with random sizes, types, strides and alignment. Empty if its result is right.
inline std::string verify_random_call(const sylvite_pipeline *pipeline, sylvite_memory memory, std::mt19937 &random) {
    const double largest = memory == SYLVITE_HOST ? 6 : 9;
    const auto size = [&](double bits) {
        return static_cast<int64_t>(std::exp2(std::uniform_real_distribution<double>(0, bits)(random)));
    };
    const int64_t m = size(largest), n = size(largest + 1), k = size(largest + 1);
    return is_product(pipeline) ? verify(random_product(pipeline, m, n, k, random), memory)
                                : verify(random_row_case(pipeline, m, n, random), memory);
}

/// A dense array of one value.
inline Array constant(sylvite_type type, const std::vector<int64_t> &shape, sylvite_memory memory, double value) {
    Array array(type, shape, memory, {.align = 1});
    array.fill([&](int64_t) { return value; });
    return array;
}

/// An array of seeded integers from `low` to `high`.
inline Array integers(sylvite_type type, const std::vector<int64_t> &shape, sylvite_memory memory, int low, int high,
                      const Layout &layout = {}) {
    std::minstd_rand random(static_cast<unsigned>(shape[0] * 31 + shape.back() + high));
    Array array(type, shape, memory, layout);
    array.fill([&](int64_t) { return low + static_cast<int>(random() % (high - low + 1)); });
    return array;
}

} // namespace sylvite::oracle

/// One body, with a parameter `memory`, as a test on the CPU and another on the GPU.
#define TEST_ON_BOTH(body, name)                                                                                       \
    void body(sylvite_memory memory);                                                                                  \
    TEST_CASE(name ", on the CPU") {                                                                                   \
        body(SYLVITE_HOST);                                                                                            \
    }                                                                                                                  \
    TEST_CASE(name ", on the GPU", "[gpu]") {                                                                          \
        need_gpu();                                                                                                    \
        body(SYLVITE_DEVICE);                                                                                          \
    }                                                                                                                  \
    void body(sylvite_memory memory)
