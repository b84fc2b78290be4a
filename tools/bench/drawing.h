// Shapes that nobody picked: weights are a model's, and row counts and widths are arbitrary.
#pragma once
#include "tools/common/shapes.h"

#include <cmath>

namespace sylvite::bench {

/// The largest step with a multiple in every band.
constexpr int64_t largest_step = 128;

struct Drawing {
    int count = 0; // For each band.
    unsigned seed = 0;
    int64_t step = 1;            // The drawn size is a multiple of this.
    bool tokens_along_k = false; // Then M by N is the weight, as in its gradient.
    double most_gigaflops = INFINITY;
};

double gigaflops(const tools::Shape &shape);

/// Layers of open models, at token counts that are uniform in each band. A shape's group is its band. The bands take
/// turns, so a run that is cut short has covered them evenly.
std::vector<tools::Shape> draw_products(const Drawing &drawing);

/// Likewise, widths of rows, with so many rows that the tensor is far larger than L2.
std::vector<tools::Shape> draw_rows(const Drawing &drawing);

constexpr const char *sweep_group = "sweep";

/// M from 1 to 2048: each multiple of `step`, and the count after it, which is the first to need another tile.
std::vector<tools::Shape> sweep_shapes(int64_t n, int64_t k, int64_t step);

} // namespace sylvite::bench
