// Device memory for benchmarks. Inputs are windows of a long repeating random sequence, so a new shape costs no
// copying, and the host knows every element.
#pragma once
#include "tools/check/gpu.h"

#include <map>
#include <random>
#include <vector>

namespace sylvite::bench {

enum class Fill { normal, scales, bytes, exponents, nothing };

class Arena {
public:
    /// Room for `elements`. It stays valid until `reset`.
    void *take(sylvite_type type, int64_t elements, Fill fill);
    void reset();

    /// The input element at this device address.
    [[nodiscard]] double value_at(const void *element) const;
    /// The sum and the largest magnitude of `count` input elements.
    [[nodiscard]] std::pair<double, double> totals(const void *first, int64_t count) const;

private:
    /// One period of a sequence. Drawing it takes far longer than filling a region, so regions share it.
    struct Sequence {
        std::vector<char> encoded;
        std::vector<double> values;
    };
    struct Region {
        sylvite_type type;
        Fill fill;
        oracle::DeviceMemory memory;
        int64_t capacity, used;
        size_t bytes;             // Of an element.
        const Sequence *sequence; // Null if it holds nothing.
        int64_t phase;            // Where in the period it starts.
    };
    /// The sequence that an input element comes from, and its place in the period.
    [[nodiscard]] std::pair<const Sequence &, int64_t> locate(const void *element) const;
    const Sequence &sequence_of(sylvite_type type, Fill fill);
    Region make_region(sylvite_type type, int64_t capacity, Fill fill);

    std::mt19937 random_;
    std::map<std::pair<sylvite_type, Fill>, Sequence> sequences_;
    std::vector<Region> regions_;
};

/// How many sets of inputs, of this many bytes each, are far larger than L2.
int sets_to_rotate(double bytes);

/// These columns, or else all, of one row of a dense matrix on the device.
std::vector<double> read_row(const Tensor &matrix, int64_t row, const std::vector<int64_t> &columns = {});

} // namespace sylvite::bench
