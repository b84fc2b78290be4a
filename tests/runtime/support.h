#pragma once
#include "abi/kernel_table.h"
#include "tools/check/numbers.h"
#include "tools/check/operations/norm.h"
#include "tools/check/product.h"
#include "tools/check/sweep.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cmath>

namespace sylvite::oracle {

using Catch::Matchers::ContainsSubstring;

inline void need_gpu() {
    if (!usable_gpu()) SKIP("there is no GPU");
}

/// The pipeline's variants that this GPU can run; for host memory, "cpu".
inline std::vector<std::string> variants_for(const sylvite_pipeline *pipeline, sylvite_memory memory) {
    std::vector<std::string> names = variant_names(pipeline);
    std::erase_if(names, [&, gpu = usable_gpu()](const std::string &name) {
        return (memory == SYLVITE_HOST) != (name == "cpu") || !can_run(pipeline, name, gpu);
    });
    return names;
}

inline Options forcing(const std::string &variant) {
    Options options;
    options.variant = variant.c_str();
    return options;
}

/// The catalog's product of this name, with these sizes.
inline AnyCall product_in(const std::string &mode, int64_t m, int64_t n, int64_t k) {
    AnyCall call = catalog().mode(mode);
    Product &p = *call.as<Product>();
    std::tie(p.m, p.n, p.k) = std::tuple(m, n, k);
    return call;
}

/// The catalog's calls of one kind, as far as this build has their pipelines.
template <class Kind>
std::vector<AnyCall> stated_calls() {
    std::vector<AnyCall> all;
    for (const sylvite_pipeline *pipeline : shipped_pipelines())
        for (const AnyCall &call : calls_of(pipeline))
            if (call.as<Kind>() != nullptr) all.push_back(call);
    return all;
}

/// A dense array of one value.
inline Array constant(sylvite_type type, const std::vector<int64_t> &shape, sylvite_memory memory, double value) {
    Array array(type, shape, memory, {.align = 1});
    array.fill(Values(array.size(), value));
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
