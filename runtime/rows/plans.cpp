#include "runtime/rows/plans.h"

#include "abi/text.h"

#include <algorithm>
#include <bit>

namespace sylvite::runtime {
namespace {

using abi::Walk;

constexpr long long usual_block = 256;          // Threads. Small blocks fill a multiprocessor evenly.
constexpr long long threads_per_sm = 1024;      // At 64 registers each.
constexpr long long least_split_vectors = 4096; // A row shorter than this ends before a second launch could start.

/// A power of two within a warp, and whole warps beyond.
long long round_threads(long long threads) {
    return threads <= 32 ? static_cast<long long>(std::bit_ceil<unsigned long long>(threads))
                         : divide_up(threads, 32) * 32;
}

class Planner {
public:
    Planner(const abi::KernelRecord &kernel, const abi::RowTraits &traits, const RowProblem &problem,
            const sylvite_device &device)
        : kernel_(kernel), layout_(kernel.rows), traits_(traits), problem_(problem), sms_(device.multiprocessors),
          vectors_(std::max(divide_up(problem.columns, traits.vector_size), 1LL)) {}

    [[nodiscard]] std::optional<RowPlan> plan(long long threads, long long splits) const {
        if (layout_.alignment > problem_.alignment) return std::nullopt;
        const long long outer_rows = problem_.rows / problem_.inner_rows;
        if (layout_.walk == Walk::tiles)
            return RowPlan{&kernel_,
                           kernel_.threads,
                           divide_up(problem_.columns, traits_.block_columns),
                           0,
                           1,
                           divide_up(problem_.inner_rows, traits_.block_rows) * outer_rows};
        if (splits < 1 || (splits > layout_.most_blocks && traits_.levels > 0)) return std::nullopt;
        if (layout_.walk == Walk::across) {
            const long long each =
                std::max(divide_up(divide_up(problem_.columns, splits), abi::across_warps), 1LL) * abi::across_warps;
            return RowPlan{
                &kernel_,       32, std::max(divide_up(problem_.columns, each), 1LL), each, abi::across_warps,
                across_groups()};
        }
        if (threads < least_threads() || threads > layout_.most_threads || threads != round_threads(threads))
            return std::nullopt;
        const long long per_thread = divide_up(divide_up(vectors_, splits), threads);
        if (layout_.walk == Walk::held && per_thread > layout_.vectors) return std::nullopt;
        splits = divide_up(vectors_, per_thread * threads);
        const bool shares_row = splits > 1 && traits_.levels > 0;
        if (shares_row && threads < 32) return std::nullopt;
        // With few rows, smaller blocks reach more multiprocessors.
        const long long warp_rows = std::max(32 / threads, 1LL);
        const long long rows = shares_row ? 1
                                          : std::clamp(problem_.rows / sms_ / warp_rows, 1LL,
                                                       std::max(usual_block / threads / warp_rows, 1LL)) *
                                                warp_rows;
        return RowPlan{&kernel_,
                       static_cast<int>(threads),
                       splits,
                       std::min<long long>(per_thread * threads * traits_.vector_size, INT32_MAX),
                       static_cast<int>(rows),
                       divide_up(problem_.rows, rows)};
    }

    [[nodiscard]] std::optional<RowPlan> best() const {
        if (layout_.walk == Walk::tiles) return plan(0, 1);
        if (layout_.walk == Walk::across) return best_across();
        // A thread takes all the vectors that it can, unless that would leave the GPU short of threads.
        // Lean kernels work on every vector, used or not, so they gain nothing from that.
        const auto spread = static_cast<double>(problem_.rows) * static_cast<double>(vectors_) /
                            static_cast<double>(sms_ * usual_block);
        const bool is_lean = layout_.alignment != abi::Alignment::any;
        // A streamed row's fixed costs call for a few vectors, even if they come one at a time.
        const int most = is_lean || layout_.walk == Walk::held ? layout_.vectors : std::max(layout_.vectors, 4);
        const long long wanted =
            divide_up(vectors_, static_cast<long long>(std::clamp<double>(spread, is_lean ? most : 1, most)));
        return layout_.walk == Walk::held ? best_held(wanted) : best_streamed(wanted);
    }

private:
    [[nodiscard]] long long least_threads() const {
        const int for_ends =
            layout_.alignment == abi::Alignment::peeled && problem_.has_ends ? 2 * traits_.vector_size : 1;
        return std::max(traits_.block_columns / traits_.vector_size, for_ends);
    }
    [[nodiscard]] long long across_groups() const {
        return divide_up(problem_.inner_rows, 32LL * traits_.vector_size) * (problem_.rows / problem_.inner_rows);
    }

    /// Short rows take few lanes, so that each has work. But stores are slow unless neighbours share their sectors.
    [[nodiscard]] long long threads_for(long long wanted, long long most) const {
        const long long neighbours = traits_.writes_elements ? std::min(vectors_ / 2, 4LL) : 1;
        return round_threads(
            std::min(std::max({wanted, neighbours, least_threads()}), std::min<long long>(most, layout_.most_threads)));
    }

    [[nodiscard]] std::optional<RowPlan> best_held(long long wanted) const {
        if (traits_.levels == 0) {
            const long long splits = divide_up(wanted, std::min<long long>(usual_block, layout_.most_threads));
            return plan(threads_for(divide_up(wanted, splits), usual_block), splits);
        }
        const long long needed = divide_up(vectors_, 1LL * layout_.vectors * layout_.most_threads);
        const long long splits = std::min<long long>(
            needed == 1 ? 1 : round_threads(divide_up(wanted, usual_block / 2)), layout_.most_blocks);
        return plan(threads_for(divide_up(wanted, splits), layout_.most_threads), splits);
    }

    [[nodiscard]] std::optional<RowPlan> best_streamed(long long wanted) const {
        const long long room = sms_ * threads_per_sm;
        const long long threads = threads_for(wanted, problem_.rows <= sms_ ? layout_.most_threads : usual_block);
        const long long splits =
            vectors_ < least_split_vectors ? 1 : std::min(room / threads / problem_.rows, divide_up(wanted, threads));
        return plan(threads, std::clamp<long long>(splits, 1, layout_.most_blocks));
    }

    [[nodiscard]] std::optional<RowPlan> best_across() const {
        // Each block of a later launch reads every split's totals, so passes that follow want few.
        const long long most =
            traits_.levels > 1 || traits_.writes_elements ? std::min(32, layout_.most_blocks) : layout_.most_blocks;
        // Just one full wave of blocks, or else enough waves that the last matters little.
        const long long slots = sms_ * threads_per_sm / kernel_.threads, groups = across_groups();
        const long long room = slots / groups * groups * 8 >= slots * 7 ? slots / groups : divide_up(4 * slots, groups);
        return plan(
            0, std::clamp(std::min(room, problem_.columns / (2LL * abi::across_warps * layout_.vectors)), 1LL, most));
    }

    const abi::KernelRecord &kernel_;
    const abi::RowLayout &layout_;
    const abi::RowTraits &traits_;
    const RowProblem &problem_;
    long long sms_, vectors_;
};

} // namespace

RowProblem describe_rows(const abi::RowRequest &r, const abi::RowTraits &traits) {
    RowProblem problem{r.columns, r.rows[0] * r.rows[1] * r.rows[2], r.rows[0]};
    bool is_aligned =
        r.first_data / traits.first_bytes % traits.vector_size == 0 && r.columns % traits.vector_size == 0;
    for (int d = 0; d < abi::max_row_dims; d++)
        is_aligned &= r.rows[d] == 1 || r.row_stride[d] % traits.vector_size == 0;
    problem.alignment = static_cast<abi::Alignment>(r.alignment);
    problem.has_ends = !is_aligned;
    problem.has_strided_columns = r.column_stride != 1 && r.first_data != 0;
    problem.is_strided = r.rows[0] >= 32 && r.row_stride[0] == 1 && r.column_stride != 1;
    problem.conditions = r.conditions;
    return problem;
}

std::string RowPlan::name() const {
    return concat(kernel->name, "/", threads, "x", splits);
}

std::optional<RowPlan> row_plan(const abi::KernelRecord &kernel, const abi::RowTraits &traits,
                                const RowProblem &problem, const sylvite_device &device, long long threads,
                                long long splits) {
    return Planner(kernel, traits, problem, device).plan(threads, splits);
}

std::optional<RowPlan> best_row_plan(const abi::KernelRecord &kernel, const abi::RowTraits &traits,
                                     const RowProblem &problem, const sylvite_device &device) {
    return Planner(kernel, traits, problem, device).best();
}

} // namespace sylvite::runtime
