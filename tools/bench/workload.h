// Rotating sets of random inputs for one matrix product, and the check of its result.
#pragma once
#include "tools/bench/arena.h"
#include "tools/bench/timer.h"
#include "tools/check/product.h"

namespace sylvite::bench {

constexpr size_t workspace_bytes = size_t{32} << 20;

struct Accuracy {
    double error = 0; // Root mean square against float64, relative to that of the result.
    bool is_right = true;
};

/// How Sylvite is called.
struct Setting {
    std::string variant; // May be empty.
    bool batch_invariant = false;
};

/// `setting` must outlive the options. They have a workspace as large as the peer's.
Options options_for(const oracle::Stream &stream, const Setting &setting);

/// What `call` would choose on this GPU.
Choice choice_of(const std::function<void(const Options &)> &call, Options options);

class Workload {
public:
    Workload(const oracle::Product &product, Arena &arena, const oracle::Stream &stream);

    [[nodiscard]] Work ours(const Setting &setting) const;
    /// What Sylvite would choose.
    [[nodiscard]] Choice choice(const Setting &setting) const;
    /// Poisons the first set's output, runs `work` on that set, and checks a sample of its elements one by one.
    [[nodiscard]] Accuracy check(const Work &work) const;

    [[nodiscard]] Timer timer() const { return {stream, static_cast<int>(sets.size())}; }

    const oracle::Product product;
    const oracle::Stream &stream;
    std::vector<oracle::Operands> sets;

private:
    [[nodiscard]] std::vector<double> scaled_row(const Tensor &operand, const OptionalTensor &scales,
                                                 oracle::Scale scale, int64_t row) const;
    /// The sampled elements of the product with `b`, plus `bias`.
    [[nodiscard]] std::vector<double> sums(const Tensor &b, const OptionalTensor &scales,
                                           const OptionalTensor &bias) const;
    [[nodiscard]] const std::vector<double> &reference() const;

    const Arena &arena_;
    std::vector<int64_t> rows_, columns_;
    mutable std::vector<double> reference_;
};

} // namespace sylvite::bench
