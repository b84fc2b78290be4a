#include "planning/row_plans.h"

#include "abi/text.h"
#include "planning/families.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sylvite::planning {
namespace {

using abi::Walk;

constexpr long long usual_block = 256;     // Threads. Small blocks fill a multiprocessor evenly.
constexpr long long threads_per_sm = 1024; // At 64 registers each.
constexpr long long cache_line_bytes = 128;
constexpr long long least_split_vectors = 4096; // A row shorter than this ends before a second launch could start.

// For each multiprocessor. A smaller problem ends sooner with more threads on a row, and no stop in shared memory.
constexpr long long least_staged_bytes = 64 << 10;

// Each block of a later launch reads every split's totals, so passes that follow want few.
constexpr long long most_splits_before_a_pass = 32;

bool takes_passes(const abi::RowTraits &traits) {
    return traits.levels > 1 || traits.writes_elements;
}

/// A thread that has one row of less than a vector does a whole vector's work. In a strip it has a vector of rows.
bool has_tiny_rows(const RowProblem &problem, const abi::RowTraits &traits, const sylvite_device &device) {
    if (problem.inner_rows < 32 || problem.rows < device.multiprocessors * threads_per_sm) return false;
    // It reads single elements, so the further apart rows start, the more cache lines each load of a warp touches.
    const long long most_stride = takes_passes(traits) ? 3 : 5;
    if (problem.has_strided_columns || problem.row_stride < 1 || problem.row_stride > most_stride) return false;
    // Each pass reads them again, so staging is quicker where the rows allow it.
    return takes_passes(traits) ? !problem.is_dense && 2 * problem.columns < traits.vector_size
                                : problem.columns < traits.vector_size;
}

/// Just one full wave of blocks, or else enough waves that the last matters little.
long long splits_to_fill(long long slots, long long groups) {
    return slots / groups * groups * 8 >= slots * 7 ? slots / groups : divide_up(4 * slots, groups);
}

long long floor_to_power_of_two(long long value) {
    return static_cast<long long>(std::bit_floor<unsigned long long>(std::max(value, 1LL)));
}

/// A power of two within a warp, and whole warps beyond.
long long round_threads(long long threads) {
    return threads <= 32 ? static_cast<long long>(std::bit_ceil<unsigned long long>(threads))
                         : divide_up(threads, 32) * 32;
}

/// A block's rows: enough that each column's piece is long, and equal shares of them if they are few.
long long transposed_rows(const RowProblem &problem, const abi::RowTraits &traits) {
    const long long most = traits.first_bytes == 1 ? abi::most_row_threads : usual_block;
    return divide_up(divide_up(problem.inner_rows, divide_up(problem.inner_rows, most)), 32) * 32;
}

class Planner {
public:
    Planner(const abi::KernelRecord &kernel, const abi::RowTraits &traits, const RowProblem &problem,
            const sylvite_device &device)
        : kernel_(kernel), layout_(kernel.rows), traits_(traits), problem_(problem), sms_(device.multiprocessors),
          shared_bytes_(device.shared_bytes), peels_(layout_.alignment == abi::Alignment::peeled && problem.has_ends),
          vectors_(peels_ ? abi::peeled_vectors(static_cast<int>(problem.columns), traits.vector_size)
                          : std::max(divide_up(problem.columns, traits.vector_size), 1LL)),
          thread_vectors_(peels_ ? layout_.vectors_with_ends() : layout_.vectors) {}

    [[nodiscard]] std::optional<RowPlan> plan(long long threads, long long splits) const {
        if (layout_.alignment > problem_.alignment) return std::nullopt;
        if (layout_.fixed_threads > 0 && (threads != layout_.fixed_threads || splits != layout_.fixed_splits))
            return std::nullopt;
        const long long outer_rows = problem_.rows / problem_.inner_rows;
        if (layout_.walk == Walk::tiles)
            return RowPlan{&kernel_,
                           kernel_.threads,
                           divide_up(problem_.columns, traits_.block_columns),
                           0,
                           1,
                           divide_up(problem_.inner_rows, traits_.block_rows) * outer_rows};
        if (layout_.walk == Walk::staged) return splits == 1 ? staged_plan(threads) : std::nullopt;
        if (splits < 1 || (splits > layout_.most_blocks && traits_.levels > 0)) return std::nullopt;
        if (layout_.walk == Walk::strips) return strips_plan(threads, splits);
        if (layout_.walk == Walk::transposed) return transposed_plan(threads, splits);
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
        if (layout_.walk == Walk::held && per_thread > thread_vectors_) return std::nullopt;
        splits = divide_up(vectors_, per_thread * threads);
        const bool shares_row = splits > 1 && traits_.levels > 0;
        if (shares_row && threads < 32) return std::nullopt;
        // With few rows, smaller blocks reach more multiprocessors.
        const long long warp_rows = std::max(32 / threads, 1LL);
        const long long rows = shares_row
                                   ? 1
                                   : std::clamp(problem_.rows * (is_transposing() ? splits : 1) / sms_ / warp_rows, 1LL,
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
        if (layout_.fixed_threads > 0) return plan(layout_.fixed_threads, layout_.fixed_splits);
        if (layout_.walk == Walk::tiles) return plan(0, 1);
        if (layout_.walk == Walk::across) return best_across();
        if (layout_.walk == Walk::strips) return best_strips();
        if (layout_.walk == Walk::staged) return best_staged();
        if (layout_.walk == Walk::transposed) return best_transposed();
        // A thread takes all the vectors that it can, unless that would leave the GPU short of threads.
        // Lean kernels have little but fixed costs to spread, so they gain nothing from that.
        const auto spread = static_cast<double>(problem_.rows) * static_cast<double>(vectors_) /
                            static_cast<double>(sms_ * usual_block);
        const bool is_lean = layout_.alignment != abi::Alignment::any;
        // A streamed row's fixed costs call for a few vectors, even if they come one at a time.
        int most = is_lean || layout_.walk == Walk::held ? thread_vectors_ : std::max(thread_vectors_, 4);
        // Two inputs or more already give a thread loads enough in flight, and smaller blocks end more evenly.
        if (traits_.levels == 0 && problem_.rows == 1 && traits_.block_columns == 0 &&
            traits_.column_bytes >= 3 * traits_.first_bytes)
            most = std::max(most / 2, 1);
        // Within a warp, more lanes meet at little cost.
        const bool fills_warp = layout_.alignment == abi::Alignment::peeled && traits_.levels > 0 && vectors_ <= 64;
        const long long least = !is_lean ? 1 : fills_warp ? std::min<long long>(divide_up(vectors_, 32), most) : most;
        const long long wanted =
            divide_up(vectors_, static_cast<long long>(std::clamp<double>(spread, static_cast<double>(least), most)));
        return layout_.walk == Walk::held ? best_held(wanted) : best_streamed(wanted);
    }

private:
    [[nodiscard]] long long least_threads() const {
        const int for_ends = peels_ ? 2 : 1;
        return std::max(traits_.block_columns / traits_.vector_size, for_ends);
    }
    [[nodiscard]] long long across_groups() const {
        return divide_up(problem_.inner_rows, 32LL * traits_.vector_size) * (problem_.rows / problem_.inner_rows);
    }

    /// Short rows take few lanes, so that each has work. But stores are slow unless neighbours share their sectors.
    [[nodiscard]] long long threads_for(long long wanted, long long most) const {
        const long long neighbours = traits_.writes_elements ? floor_to_power_of_two(std::min(vectors_ / 2, 4LL)) : 1;
        return round_threads(
            std::min(std::max({wanted, neighbours, least_threads()}), std::min<long long>(most, layout_.most_threads)));
    }

    /// A block then takes a line's worth of neighbouring rows, so that L1 serves all but the first read of each sector.
    [[nodiscard]] bool is_transposing() const {
        return traits_.levels == 0 && traits_.block_columns == 0 && problem_.is_strided && layout_.walk == Walk::held;
    }

    [[nodiscard]] std::optional<RowPlan> best_held(long long wanted) const {
        if (is_transposing()) {
            const long long threads = std::max(usual_block * traits_.first_bytes / cache_line_bytes, 4LL);
            return plan(threads, divide_up(vectors_, threads * thread_vectors_));
        }
        if (traits_.levels == 0) {
            const long long splits = divide_up(wanted, std::min<long long>(usual_block, layout_.most_threads));
            return plan(threads_for(divide_up(wanted, splits), usual_block), splits);
        }
        const long long needed =
            divide_up(vectors_, 1LL * thread_vectors_ * std::min(layout_.most_threads, kernel_.threads));
        const long long splits = std::min<long long>(
            needed == 1 ? 1 : round_threads(divide_up(wanted, usual_block / 2)), layout_.most_blocks);
        return plan(threads_for(divide_up(wanted, splits), layout_.most_threads), splits);
    }

    /// Threads take longer to meet over totals of several words, so each is given more of the row.
    [[nodiscard]] std::optional<RowPlan> best_for_wide_totals(long long threads, long long room) const {
        // A last wave of whole long rows would leave DRAM idle, so they are cut into four waves of small blocks.
        const bool is_cut = problem_.rows * usual_block <= 2 * room && vectors_ >= 4 * least_split_vectors;
        // Fewer than four lanes on a row would ask L2 for single sectors.
        const long long least = std::max(vectors_ >= 12 ? 4LL : 2LL, least_threads());
        while (threads > least && vectors_ < (threads > 32 ? 24 : 16) * threads && problem_.rows * threads >= 4 * room)
            threads = floor_to_power_of_two(threads - 1);
        if (is_cut) threads = usual_block / 2;
        const long long splits = is_cut ? divide_up(4 * room, problem_.rows * threads) : 1;
        return plan(threads, std::min<long long>(splits, layout_.most_blocks));
    }

    [[nodiscard]] std::optional<RowPlan> best_streamed(long long wanted) const {
        const long long room = sms_ * threads_per_sm;
        long long threads = threads_for(wanted, problem_.rows <= sms_ ? layout_.most_threads : usual_block);
        const bool has_wide_totals = !traits_.writes_elements && traits_.reductions > traits_.levels;
        if (has_wide_totals && problem_.rows > 2 * sms_) return best_for_wide_totals(threads, room);
        // A block's start takes as long as a round of loads, so a second round beats one that is half empty.
        const bool is_underused = 8 * vectors_ < 7 * threads * thread_vectors_;
        if (!takes_passes(traits_) && is_underused && threads <= 64 && threads / 2 >= std::max(least_threads(), 2LL) &&
            problem_.rows * threads >= 8 * room)
            threads /= 2;
        const long long splits =
            vectors_ < least_split_vectors ? 1 : std::min(room / threads / problem_.rows, divide_up(wanted, threads));
        return plan(threads, std::clamp<long long>(splits, 1, layout_.most_blocks));
    }

    [[nodiscard]] std::optional<RowPlan> staged_plan(long long threads) const {
        if (!problem_.is_dense || threads > layout_.most_threads || threads != floor_to_power_of_two(threads) ||
            problem_.columns < 1 || problem_.columns > abi::most_staged_bytes)
            return std::nullopt;
        const auto rows = static_cast<int>(abi::staged_block_threads / threads);
        const long long bytes =
            1LL * abi::staged_elements(rows, static_cast<int>(problem_.columns)) * traits_.column_bytes;
        if (bytes > abi::most_staged_bytes) return std::nullopt;
        return RowPlan{&kernel_, static_cast<int>(threads),      1, problem_.columns,
                       rows,     divide_up(problem_.rows, rows), 0, static_cast<int>(bytes)};
    }

    /// How many of eight neighbouring lanes, which shared memory serves together, ask the same banks for their vectors.
    [[nodiscard]] long long bank_conflicts(long long threads) const {
        std::array<long long, 8> lanes_at{};
        for (long long lane = 0; lane < 8; lane++)
            lanes_at.at((lane / threads * problem_.columns / traits_.vector_size + lane % threads) % 8)++;
        return std::ranges::max(lanes_at);
    }

    /// Each lane pays a row's fixed costs, so they are as few as leave room for several blocks, and spare the banks.
    [[nodiscard]] std::optional<RowPlan> best_staged() const {
        constexpr long long most_lane_bytes = 256;
        long long threads = 1;
        while (threads < layout_.most_threads &&
               (problem_.columns * traits_.column_bytes > threads * most_lane_bytes || bank_conflicts(threads) > 4))
            threads *= 2;
        // But a small problem must still fill the GPU.
        while (threads < std::min<long long>(layout_.most_threads, vectors_) &&
               problem_.rows * threads < sms_ * threads_per_sm)
            threads *= 2;
        return plan(threads, 1);
    }

    [[nodiscard]] std::optional<RowPlan> transposed_plan(long long threads, long long splits) const {
        if (threads < 32 || threads > layout_.most_threads || threads % 32 != 0) return std::nullopt;
        const long long each = divide_up(vectors_, splits), size = traits_.vector_size;
        const long long columns_at_once = std::min<long long>(each, layout_.vectors) * size;
        const long long bytes =
            columns_at_once * abi::transposed_elements(static_cast<int>(threads)) * traits_.column_bytes;
        if (bytes > abi::most_staged_bytes) return std::nullopt;
        return RowPlan{&kernel_,    static_cast<int>(threads), divide_up(vectors_, each),
                       each * size, static_cast<int>(threads), divide_up(problem_.rows, threads),
                       0,           static_cast<int>(bytes)};
    }

    [[nodiscard]] std::optional<RowPlan> best_transposed() const {
        long long threads = transposed_rows(problem_, traits_);
        while (threads > 32 && !plan(threads, 1)) threads = floor_to_power_of_two(threads - 1);
        const std::optional<RowPlan> whole = plan(threads, 1);
        if (!whole) return whole;
        constexpr long long barrier_bytes = 1024;
        const long long groups = whole->groups;
        const long long slots = sms_ * std::min(1LL * kernel_.blocks_per_sm * kernel_.threads / threads,
                                                (shared_bytes_ + reserved_shared_bytes) /
                                                    (whole->shared_bytes + barrier_bytes + reserved_shared_bytes));
        const long long most =
            std::min<long long>(layout_.most_blocks, takes_passes(traits_) ? most_splits_before_a_pass : INT32_MAX);
        const long long wanted = groups >= 2 * slots ? 1 : splits_to_fill(slots, groups);
        return plan(threads, std::clamp(std::min(wanted, vectors_ / (4LL * layout_.vectors)), 1LL, most));
    }

    [[nodiscard]] std::optional<RowPlan> best_across() const {
        const long long most =
            std::min<long long>(layout_.most_blocks, takes_passes(traits_) ? most_splits_before_a_pass : INT32_MAX);
        const long long room = splits_to_fill(sms_ * threads_per_sm / kernel_.threads, across_groups());
        return plan(
            0, std::clamp(std::min(room, problem_.columns / (2LL * abi::across_warps * layout_.vectors)), 1LL, most));
    }

    [[nodiscard]] long long neighbouring_strips() const { return divide_up(problem_.inner_rows, traits_.vector_size); }
    [[nodiscard]] long long strips() const { return neighbouring_strips() * (problem_.rows / problem_.inner_rows); }

    /// Neighbouring strips go in equal runs, of at most a warp.
    [[nodiscard]] long long run_strips(long long threads) const {
        const long long most = std::min(32LL, abi::strip_block_threads / threads);
        return divide_up(neighbouring_strips(), divide_up(neighbouring_strips(), most));
    }

    /// A row's bits depend only on `threads` and `splits`.
    [[nodiscard]] std::optional<RowPlan> strips_plan(long long threads, long long splits) const {
        if (threads > abi::strip_block_threads || threads != floor_to_power_of_two(threads)) return std::nullopt;
        const long long run = run_strips(threads);
        // With few rows, smaller blocks reach more multiprocessors.
        const long long runs = std::clamp(strips() / run / sms_, 1LL, abi::strip_block_threads / (run * threads));
        const long long each = std::max(divide_up(divide_up(problem_.columns, splits), threads), 1LL) * threads;
        return RowPlan{&kernel_,
                       static_cast<int>(threads),
                       std::max(divide_up(problem_.columns, each), 1LL),
                       each,
                       static_cast<int>(run * runs),
                       divide_up(strips(), run * runs),
                       static_cast<int>(run)};
    }

    /// Threads that share a strip must meet, so they are as few as give short loops, whole sectors and a full GPU.
    [[nodiscard]] std::optional<RowPlan> best_strips() const {
        constexpr long long columns_in_one_pass = 32, columns_in_l1 = 8, least_adjacent_lanes = 4;
        const long long run = run_strips(1), threads_at_once = sms_ * kernel_.blocks_per_sm * kernel_.threads;
        const long long wanted =
            std::max({divide_up(problem_.columns, takes_passes(traits_) ? columns_in_l1 : columns_in_one_pass),
                      divide_up(least_adjacent_lanes, run), divide_up(threads_at_once, strips())});
        long long threads = floor_to_power_of_two(
            std::min({2 * wanted - 1, abi::strip_block_threads / run, problem_.columns / layout_.vectors}));
        // Where the GPU is mostly idle, short loops count for more than long runs.
        while (threads < 32 && problem_.columns >= 4 * threads && problem_.columns <= 32 * columns_in_one_pass &&
               2 * threads * strips() <= threads_at_once / 2)
            threads *= 2;
        const std::optional<RowPlan> whole = plan(threads, 1);
        if (!whole || problem_.columns <= threads * columns_in_one_pass) return whole;

        // A block's reads of the splits' totals then stay well below those of its own columns.
        const auto before_a_pass =
            std::max(most_splits_before_a_pass, static_cast<long long>(std::sqrt(problem_.columns)) / 4);
        const long long most =
            std::min<long long>(layout_.most_blocks, takes_passes(traits_) ? before_a_pass : INT32_MAX);
        const long long warps = divide_up(threads * whole->rows_per_block, 32);
        const long long room = splits_to_fill(threads_at_once / sms_ / 32 / warps * sms_, whole->groups);
        return plan(threads, std::clamp(std::min(room, problem_.columns / (2 * threads * layout_.vectors)), 1LL, most));
    }

    const abi::KernelRecord &kernel_;
    const abi::RowLayout &layout_;
    const abi::RowTraits &traits_;
    const RowProblem &problem_;
    long long sms_, shared_bytes_;
    bool peels_;
    long long vectors_; // Of a row.
    int thread_vectors_;
};

} // namespace

RowProblem describe_rows(const abi::RowRequest &r, const abi::RowTraits &traits) {
    RowProblem problem{r.columns, r.rows[0] * r.rows[1] * r.rows[2], r.rows[0]};
    bool is_aligned =
        r.first_data / traits.first_bytes % traits.vector_size == 0 && r.columns % traits.vector_size == 0;
    for (int d = 0; d < abi::max_row_dims; d++)
        is_aligned &= r.rows[d] == 1 || r.row_stride[d] % traits.vector_size == 0;
    problem.alignment = static_cast<abi::Alignment>(r.alignment);
    problem.has_ends = !is_aligned && r.columns > 0;
    problem.is_dense = r.is_dense != 0;
    problem.has_strided_columns = r.column_stride != 1 && r.first_data != 0;
    problem.has_aligned_columns =
        r.first_data / traits.first_bytes % traits.vector_size == 0 && r.column_stride % traits.vector_size == 0;
    problem.has_neighbours = r.rows[0] > 1 && r.row_stride[0] == 1 && (r.column_stride != 1 || r.columns == 1);
    problem.is_strided = r.rows[0] >= 32 && r.row_stride[0] == 1 && r.column_stride != 1;
    problem.row_stride = r.row_stride[0];
    problem.conditions = r.conditions;
    return problem;
}

bool rereads_rows(const abi::RowTraits &traits) {
    return traits.levels > 0 && takes_passes(traits);
}

bool needs_strips(const RowProblem &problem, const abi::RowTraits &traits, const sylvite_device &device) {
    if (!problem.has_neighbours) return has_tiny_rows(problem, traits, device);
    constexpr long long least_columns = 32 * abi::across_warps; // With fewer, the warps spend their time meeting.
    const long long block_rows = 32LL * traits.vector_size, blocks = divide_up(problem.inner_rows, block_rows);
    const bool has_idle_lanes = 8 * problem.inner_rows < 7 * blocks * block_rows;
    // A block that has the last, short vector waits for memory once for each of its loads.
    const bool is_mostly_ends = problem.inner_rows % traits.vector_size != 0 && blocks <= 8;
    const long long groups = blocks * (problem.rows / problem.inner_rows);
    const bool has_few_blocks =
        takes_passes(traits) && groups < divide_up(device.multiprocessors, most_splits_before_a_pass);
    return problem.columns < least_columns || has_idle_lanes || is_mostly_ends || has_few_blocks;
}

bool needs_staging(const RowProblem &problem, const abi::RowTraits &traits, const sylvite_device &device) {
    const long long row_bytes = problem.columns * traits.column_bytes;
    // Rows of whole cache lines lose nothing in registers, and would collide in the banks each time that they are used.
    if (traits.writes_elements && !problem.has_ends && problem.columns * traits.first_bytes % 128 == 0) return false;
    const bool is_large = problem.rows * row_bytes >= device.multiprocessors * least_staged_bytes;
    const bool has_plain_totals = traits.reductions == traits.levels;
    // Passes over one input, for plain totals, are as quick in registers unless the ends are much of the row.
    if (rereads_rows(traits) && has_plain_totals && traits.column_bytes <= 2 * traits.first_bytes)
        return problem.has_ends && (problem.columns < 32 || (is_large && row_bytes <= 512));
    // However few they are, rows that are mostly ends spend longer on those than on a stop in shared memory.
    if (has_plain_totals && !traits.writes_elements && problem.has_ends && row_bytes <= 512) return true;
    return row_bytes <= 8192 && is_large;
}

bool needs_transposing(const RowProblem &problem, const abi::RowTraits &traits, const sylvite_device &device) {
    if (!problem.is_strided || problem.inner_rows < usual_block / 2) return false;
    // Aligned vectors across long rows are quicker, unless they have so many elements that their totals fill registers.
    if (problem.has_aligned_columns && problem.columns >= 1024 && problem.inner_rows >= 2048 &&
        traits.vector_size <= 8 && !needs_strips(problem, traits, device))
        return false;
    const long long block_rows = transposed_rows(problem, traits);
    // A block whose rows cross from one outer row to the next loads single elements.
    const bool seldom_crosses = problem.inner_rows == problem.rows || problem.inner_rows % block_rows == 0 ||
                                problem.inner_rows >= 16 * block_rows;
    const bool has_few_threads =
        takes_passes(traits) && problem.rows * most_splits_before_a_pass < device.multiprocessors * threads_per_sm;
    return seldom_crosses && !has_few_threads && problem.columns >= 2LL * traits.vector_size &&
           problem.rows * problem.columns >= device.multiprocessors * least_staged_bytes / traits.first_bytes;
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

} // namespace sylvite::planning
