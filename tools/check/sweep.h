// Cases that take one shipped pipeline, and each of its variants, across its edges.
#pragma once
#include "tools/check/product.h"

#include <random>

namespace sylvite::oracle {

std::vector<const sylvite_pipeline *> shipped_pipelines();
std::vector<sylvite_variant> variants_of(const sylvite_pipeline *pipeline);

/// A product of this size that the pipeline computes, with its other choices drawn at random.
Product random_product(const sylvite_pipeline *pipeline, int64_t m, int64_t n, int64_t k, std::mt19937 &random);

/// Likewise, among those that the variant is offered for.
Product product_for(const sylvite_pipeline *pipeline, const std::string &variant, int64_t m, int64_t n, int64_t k, std::mt19937 &random);

/// The outcome of trying one variant.
struct Sweep {
    bool runs_here = true;
    std::string failure;
};

/// Forces the variant on `cases` calls whose sizes lie under, at and over its tile's edges. "cpu" is one too.
Sweep sweep_variant(const sylvite_pipeline *pipeline, const std::string &variant, int cases);

} // namespace sylvite::oracle
