// Cases that take one shipped pipeline, and each of its variants, across its edges.
#pragma once
#include "tools/check/product.h"
#include "tools/check/rows.h"

#include <random>

namespace sylvite::oracle {

std::vector<const sylvite_pipeline *> shipped_pipelines();
std::vector<sylvite_variant> variants_of(const sylvite_pipeline *pipeline);

/// A product of this size that the pipeline computes, with its other choices drawn at random.
Product random_product(const sylvite_pipeline *pipeline, int64_t m, int64_t n, int64_t k, std::mt19937 &random);

/// Likewise, among those that the variant is offered for.
Product product_for(const sylvite_pipeline *pipeline, const std::string &variant, int64_t m, int64_t n, int64_t k,
                    std::mt19937 &random);

/// Likewise for a row pipeline.
RowCase random_row_case(const sylvite_pipeline *pipeline, int64_t rows, int64_t columns, std::mt19937 &random);

bool is_product(const sylvite_pipeline *pipeline);

/// "cpu", and then each distinct name.
std::vector<std::string> variant_names(const sylvite_pipeline *pipeline);

/// The outcome of trying one variant.
struct Sweep {
    bool runs_here = true;
    std::string failure;
};

/// Forces the variant on `cases` calls whose sizes lie under, at and over its tile's edges. "cpu" is one too.
Sweep sweep_variant(const sylvite_pipeline *pipeline, const std::string &variant, int cases);

} // namespace sylvite::oracle
