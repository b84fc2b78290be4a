#include "tools/check/product.h"

#include <cmath>
#include <numeric>

namespace sylvite::oracle {

int64_t Product::extent(char axis) const {
    return std::array{m, n, k}.at(std::string_view("mnk").find(axis));
}

void Product::resize(int64_t rows, int64_t columns, int64_t depth, Random &random) {
    std::tie(m, n, k) = std::tuple(rows, columns, depth);
    a_layout = random_layout(random, 2);
    b_layout = random_layout(random, 2);
    out_layout = random_layout(random, 8);
    side_layout = random_layout(random, 3);
}

OptionalTensor Product::add_bias(Binder &tensors, const std::string &name) const {
    return tensors.add_if(bias_type != 0, name, Role::input, bias_type, "n", side_layout);
}

OptionalTensor Product::add_scales(Binder &tensors, const std::string &name, char rows) const {
    const Scale scale = rows == 'm' ? scale_a : scale_b;
    const Layout for_cublaslt{.transposed = scale == Scale::block_1x128,
                              .align = scale == Scale::block_128x128 ? 4 : 1};
    return tensors.add_if(scale != Scale::none, name, Role::scales, SYLVITE_F32, scale_axes(scale, rows, 'k'),
                          has_cublaslt_scales ? for_cublaslt : side_layout);
}

Sample Product::shrink_to_sample(const LargeInputs &inputs) {
    Selection selection = {{'m', sample_indices(m, 24)}, {'n', sampled_columns()}};
    m = std::ssize(selection['m']);
    n = std::ssize(selection['n']);
    // Each sampled row gets a copy of its block's scales.
    for (const int64_t row : selection['m']) selection['M'].push_back(row / scale_block);
    for (const int64_t column : selection['n']) selection['N'].push_back(column / scale_block);
    for (Scale *scale : {&scale_a, &scale_b}) *scale = std::min(*scale, Scale::block_1x128);
    InputValues gathered = inputs.gather(selection);
    const Values out = reference(gathered).at("out").values;

    // These sums are not exact, and their error follows the size of their terms, not their own.
    const double typical = std::sqrt(std::inner_product(out.begin(), out.end(), out.begin(), 0.0) / out.size());
    double looseness = sylvite_type_bytes(a_type) == 1 ? 5e-3 : 1e-3;
    if (fast_accum) looseness = 0.2;
    return {selection, {out, Values(out.size(), looseness * (is_gated() ? 4 : 1) * typical)}};
}

} // namespace sylvite::oracle
