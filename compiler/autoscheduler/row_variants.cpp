#include "compiler/autoscheduler/row_variants.h"

#include "backend/routes/rows/layout.h"

#include <sylvite/hand_schedules.h>

namespace sylvite::backend {
namespace {

/// Of a pointwise kernel. Each takes registers for every vector.
size_t loads_along_row(const RowChain &chain) {
    ExprSet loads;
    for (const RowOutput &output : chain.reductions.empty() ? chain.outputs : std::vector<RowOutput>())
        for (const Expr &load : find_outermost(output.value, as_access))
            if (uses(load, {axis::column})) loads.insert(load);
    return loads.size();
}

/// A small kernel ends sooner if more threads share it, and a large one if each has more loads in flight.
int vectors_for_each_thread(const Estimates &estimates, const RowChain &chain, const abi::RowTraits &traits) {
    constexpr int usual = 4;
    constexpr double few_vectors = 1 << 15, many_vectors = 1 << 21; // As measured on an H200.
    double vectors = static_cast<double>(estimates.value_of(chain.columns).value_or(INT32_MAX)) / traits.vector_size;
    const bool is_long = vectors > 16; // Fewer than eight lanes would write part of a cache line.
    for (const Expr &rows : chain.rows) vectors *= static_cast<double>(estimates.value_of(rows).value_or(INT32_MAX));
    const bool is_large = is_long && vectors > many_vectors && loads_along_row(chain) < 3;
    return chain.block_columns > 0 || is_large ? usual : vectors > few_vectors ? 2 : 1;
}

} // namespace

void schedule_row_kernel(Algorithm &algorithm, const Estimates &estimates, const Schedule &schedule,
                         const std::vector<Function> &outputs) {
    const RowChain chain = match_rows(algorithm, outputs);
    const RowStreams streams = analyse_streams(chain);
    const bool is_strided = streams.first.defined() && !chain.rows.empty() && chain.block_columns == 0 &&
                            !uses(streams.first.as<Call>()->args[0], {axis::column});
    const Rows rows = is_strided ? Rows::AnyStride : Rows::Contiguous;
    const auto variant = [&](Sm family) {
        return Schedule(schedule).on(family).row_kernel(as_funcs(outputs)).if_legal();
    };
    const bool is_pointwise = !chain.has(Span::row);
    const bool is_one_pass = chain.usual_levels() == 1 && !streams.traits.writes_elements;
    const bool has_ends = estimates.value_of(chain.columns).value_or(0) % streams.traits.vector_size != 0;
    const int vectors = vectors_for_each_thread(estimates, chain, streams.traits);
    if (is_pointwise) {
        if (!streams.has_gaps)
            Schedule(schedule).on(Sm::Ampere).row_kernel(as_funcs(outputs)).vectors(vectors).aligned();
        Schedule(schedule)
            .on(Sm::Ampere)
            .row_kernel(as_funcs(outputs))
            .vectors(streams.has_gaps ? std::min(vectors, 2) : 4);
        if (has_ends && streams.may_peel && !streams.has_gaps) variant(Sm::Ampere).peeled();
    } else if (is_one_pass) {
        schedule_row_totals(schedule, as_funcs(outputs), {}, rows);
    } else {
        schedule_rows(schedule, as_funcs(outputs), {}, rows);
        const int64_t row_vectors = estimates.value_of(chain.columns).value_or(0) / streams.traits.vector_size;
        // One warp then holds the row, where two would each leave lanes idle, and have to meet.
        const int few = row_vectors > 2 * 32 && row_vectors <= 3 * 32 ? 3 : 2;
        if (vectors == 1) variant(Sm::Hopper).vectors(1).aligned();
        if (vectors <= 2) variant(Sm::Hopper).vectors(few).aligned();
        // Rows that are too long for those clusters. A narrow input beside a wide output leaves registers for more.
        constexpr int64_t blocks = 8, vectors_in_cluster = blocks * abi::most_row_threads * 8;
        if (!is_strided && !has_ends && row_vectors > vectors_in_cluster) {
            if (row_vectors <= 2 * vectors_in_cluster && streams.traits.first_bytes * streams.traits.vector_size <= 8)
                variant(Sm::Hopper).vectors(16).aligned().per_cluster(blocks);
            variant(Sm::Hopper).vectors(4).aligned().split(abi::most_row_splits);
        }
    }

    // Totals of several words leave no time for peeling, or for many threads to meet over them.
    const bool has_wide_totals = !is_pointwise && streams.traits.reductions != chain.levels;
    if (has_wide_totals && is_one_pass) variant(Sm::Ampere).aligned().split(abi::most_row_splits);
    if (has_wide_totals && is_one_pass && is_strided) variant(Sm::Ampere).vectors(8).transposed(abi::most_row_splits);
    if (!(has_wide_totals || has_ends) || is_strided || !streams.may_peel || streams.has_gaps || chain.rows.empty())
        return;
    variant(Sm::Ampere).staged();
    if (!is_one_pass && !is_pointwise)
        variant(Sm::Hopper).staged(); // A family that has variants of its own takes no others.
}

} // namespace sylvite::backend
