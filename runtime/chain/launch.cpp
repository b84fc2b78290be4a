// Launches a chain for Halide's host code, with the small kernels that group its rows, survey its mask, and merge its
// splits.
#include "planning/arithmetic.h"
#include "runtime/chain/choose.h"
#include "runtime/tensor_map.h"

#include <algorithm>

namespace sylvite::runtime {
namespace {

using planning::divide_up;

class ChainLaunch {
public:
    ChainLaunch(Call &call, const abi::KernelTable &table, const abi::ChainRequest &request, const void *arguments)
        : call_(call), table_(table), request_(request), arguments_(arguments),
          plan_(choose_chain_plan(call, table, request)), tiling_(plan_.kernel->chain) {}

    void run() {
        if (plan_.batch_rows >= planning::most_chain_units ||
            plan_.batches * plan_.batch_tiles >= planning::most_chain_units)
            fail(SYLVITE_UNSUPPORTED, "`", table_.func, "` has too many rows: fewer than ", planning::most_chain_units,
                 " may read the same keys, and it may have fewer tiles than that in all");
        if (request_.keys > most_keys)
            fail(SYLVITE_UNSUPPORTED, "`", table_.func, "` has ", request_.keys, " keys, but the limit is ", most_keys);
        describe_problem();
        if (request_.keys <= 0) {
            p_.rows.batch_tiles = static_cast<int>(divide_up(plan_.batch_rows, plan_.tile_rows));
            return merge(plan_.batches * p_.rows.batch_tiles);
        }
        // Nothing that can fail is left until an output has been written.
        if (plan_.splits) make_room_for_splits();
        if (!tiling_.gathers) describe_tensors();
        if (plan_.draws) p_.counter = static_cast<long long>(call_.scratch(sizeof(int)));
        if (plan_.is_grouped) find_groups();
        const bool has_cleared_counter = request_.has_pointwise_mask != 0 && survey();
        if (plan_.draws && !has_cleared_counter) call_.fill_word(p_.counter, 0);
        const abi::KernelRecord &kernel = *plan_.kernel;
        call_.launch(kernel, {{plan_.blocks, 1, 1}, {kernel.threads, 1, 1}, {1, 1, 1}, kernel.shared_bytes}, &p_,
                     arguments_);
        if (plan_.splits) merge(plan_.blocks);
    }

private:
    static constexpr long long most_keys = 1 << 30;

    [[nodiscard]] const abi::KernelRecord &helper(abi::Role role) const {
        return *candidates(table_, role, call_.device())[0];
    }

    void describe_problem() {
        for (int d = 0; d < abi::max_chain_dims; d++) {
            p_.rows.inner[d] = abi::Divisor::of(plan_.inner[d]);
            p_.rows.outer[d] = abi::Divisor::of(plan_.outer[d]);
            p_.rows.last[d] = static_cast<int>(request_.extents[d] - 1);
        }
        p_.rows.batches = static_cast<int>(plan_.batches);
        p_.rows.batch_rows = static_cast<int>(plan_.batch_rows);
        p_.rows.tile_rows = static_cast<int>(plan_.tile_rows);
        p_.rows.batch_tiles = static_cast<int>(plan_.batch_tiles);
        p_.rows.spare_rows = static_cast<int>(plan_.spare_rows);
        p_.keys = static_cast<int>(std::max(request_.keys, 0LL));
        p_.size = static_cast<int>(request_.size);
        p_.value_size = static_cast<int>(request_.value_size);
        p_.step_keys = tiling_.keys;
        p_.is_invariant = static_cast<int>(call_.is_batch_invariant());
        p_.band = static_cast<int>(plan_.band);
        p_.has_pointwise_mask = static_cast<int>(request_.has_pointwise_mask);
    }

    void describe_tensor(const abi::TensorOf<long long> &tensor, std::span<const long long> box,
                         abi::TensorMap &map) const {
        abi::MapFields fields{tensor.address, 0, {}, {}, {64, 1, 1, 1, 1}, static_cast<int>(tensor.rank), 2};
        std::ranges::copy(box, fields.box + 1);
        for (int d = 0; d < fields.rank; d++) {
            fields.extents[d] = tensor.extents[d];
            if (d > 0) fields.strides[d - 1] = tensor.extents[d] == 1 ? 128 : 2 * tensor.strides[d];
        }
        if (!call_.is_dry_run()) encode_map(fields, call_.device(), map);
    }

    void describe_tensors() {
        const std::array<long long, 1> step = {tiling_.keys};
        describe_tensor(request_.queries, plan_.box, p_.query_map);
        describe_tensor(request_.key_tensor, step, p_.key_map);
        describe_tensor(request_.values, step, p_.value_map);
        p_.query_bytes = p_.rows.tile_rows * tiling_.size * 2;
    }

    void make_room_for_splits() {
        call_.load(helper(abi::Role::merge));
        long long repeats = 1;
        // Otherwise counting costs little, and a batch's tiles stay together.
        if (table_.chain.loads_bounds || plan_.batch_tiles == 1)
            for (int d = 0; d < table_.chain.dims && request_.mask_varies[d] == 0; d++) repeats *= plan_.outer[d];
        p_.split.repeats = abi::Divisor::of(repeats);
        p_.split.blocks = static_cast<int>(plan_.blocks);
        p_.split.slot_rows = std::min(p_.rows.tile_rows, p_.rows.batch_rows);
        p_.split.pitch = abi::partial_totals + tiling_.value_size;
        const size_t header_bytes = plan_.blocks * sizeof(abi::SplitTile);
        p_.split.tiles = static_cast<long long>(
            call_.scratch(header_bytes + 2 * plan_.blocks * p_.split.slot_rows * p_.split.pitch * sizeof(float)));
        p_.split.partials = p_.split.tiles + static_cast<long long>(header_bytes);
    }

    void find_groups() {
        const int last = table_.chain.dims - 1;
        p_.rows.group_starts = static_cast<long long>(call_.scratch((plan_.batch_tiles + 2) * sizeof(int)));
        p_.rows.group_rows = static_cast<int>(plan_.tile_rows / plan_.box[last]);
        const abi::FindGroupsParams params{p_.rows.group_starts, 0, static_cast<int>(request_.extents[last]),
                                           static_cast<int>(plan_.box[last])};
        call_.launch(helper(abi::Role::find_groups), {{1, 1, 1}, {abi::find_groups_threads, 1, 1}}, &params,
                     arguments_);
    }

    /// Gives false if it would take too much memory, or more time than it could save. Every step is then partial.
    bool survey() {
        constexpr double least_microseconds = 12;
        if (plan_.microseconds < least_microseconds && !call_.is_batch_invariant()) return false;
        abi::ChainParams distinct = p_;
        abi::SurveyParams survey{0, {}, static_cast<int>(divide_up(request_.keys, tiling_.keys)), 1};
        long long tiles = plan_.batch_tiles;
        bool has_varied = false;
        for (int d = 0; d < table_.chain.dims; d++) {
            const bool varies = request_.mask_varies[d] != 0;
            has_varied |= varies && plan_.inner[d] > 1;
            if (!has_varied) survey.row_step *= static_cast<int>(plan_.inner[d]);
            survey.stride[d] = varies ? static_cast<int>(tiles) : 0;
            if (!varies) distinct.rows.outer[d] = abi::Divisor::of(1);
            tiles *= distinct.rows.outer[d].value;
        }
        if (tiles * survey.steps > most_scratch_block_bytes) return false;
        survey.kinds = static_cast<long long>(call_.scratch(tiles * survey.steps));
        survey.row_step = std::min(survey.row_step, p_.rows.tile_rows);
        p_.survey = distinct.survey = survey;
        distinct.rows.batches = static_cast<int>(tiles / plan_.batch_tiles);
        call_.launch(
            helper(abi::Role::survey),
            {{divide_up(tiles * survey.steps, abi::chain_helper_warps), 1, 1}, {32 * abi::chain_helper_warps, 1, 1}},
            &distinct, arguments_);
        return true;
    }

    void merge(long long tiles) {
        const LaunchShape shape{{tiles, divide_up(std::min(plan_.tile_rows, plan_.batch_rows), abi::chain_helper_warps),
                                 std::max(divide_up(request_.value_size, abi::merged_columns), 1LL)},
                                {32 * abi::chain_helper_warps, 1, 1}};
        call_.launch(helper(abi::Role::merge), shape, &p_, arguments_);
    }

    Call &call_;
    const abi::KernelTable &table_;
    const abi::ChainRequest &request_;
    const void *arguments_;
    const ChainPlan plan_;
    const abi::ChainTiling &tiling_;
    abi::ChainParams p_{};
};

} // namespace

extern "C" int sylvite_launch_chain(void *user_context, const abi::KernelTable *table, const abi::ChainRequest *request,
                                    const void *arguments) {
    return Call::callback(user_context, [&](Call &call) {
        if (std::all_of(request->extents, request->extents + table->chain.dims,
                        [](long long extent) { return extent > 0; }))
            ChainLaunch(call, *table, *request, arguments).run();
    });
}

} // namespace sylvite::runtime
