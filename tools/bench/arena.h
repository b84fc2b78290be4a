// Device memory for benchmarks. Inputs are windows of a long repeating random sequence, so a new shape costs no
// copying, and the host knows every element.
#pragma once
#include "tools/check/gpu.h"

#include <map>
#include <vector>

namespace sylvite::bench {

enum class Fill { normal, scales, nothing };

class Arena {
public:
    /// Room for `elements`. It stays valid until `reset`.
    void *take(sylvite_type type, int64_t elements, Fill fill);
    void reset();

    /// The input element at this device address.
    [[nodiscard]] double value_at(const void *element) const;
    [[nodiscard]] double value(const Tensor &tensor, int64_t row, int64_t column) const;
    /// The sum and the largest magnitude of `count` input elements.
    [[nodiscard]] std::pair<double, double> totals(const void *first, int64_t count) const;

private:
    struct Region {
        sylvite_type type;
        Fill fill;
        oracle::DeviceMemory memory;
        int64_t capacity, used;
        std::vector<double> period;
    };
    [[nodiscard]] std::pair<const Region &, size_t> locate(const void *element) const;
    static Region make_region(sylvite_type type, int64_t capacity, Fill fill);

    std::vector<Region> regions_;
};

/// How many sets of inputs, of this many bytes each, are far larger than L2.
int sets_to_rotate(double bytes);

/// These columns, or else all, of one row of a dense matrix on the device.
std::vector<double> read_row(const Tensor &matrix, int64_t row, const std::vector<int64_t> &columns = {});

/// Up to `count` indices below `extent`: the first, the last, and others at random.
std::vector<int64_t> sample_indices(int64_t extent, int count);

} // namespace sylvite::bench
