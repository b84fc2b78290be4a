#include "backend/routes/contraction/neighbours.h"

#include <numeric>

namespace sylvite::backend {
namespace {

constexpr int longest_period = 256;

/// Halide's simplifier knows nothing of an exclusive or.
struct FlipAsArithmetic : IRMutator {
    using IRMutator::visit;
    Expr visit(const Call *op) override {
        const bool flips_bit = op->is_intrinsic(Call::bitwise_xor) && is_const_power_of_two_integer(op->args[1]);
        if (!flips_bit) return IRMutator::visit(op);
        const Expr value = mutate(op->args[0]), bit = op->args[1];
        return value + bit - 2 * bit * (value / bit % 2);
    }
};

std::optional<int64_t> value_at(const Expr &e, const std::string &name, const Expr &at) {
    return as_const_int(simplify(substitute(name, at, e)));
}

} // namespace

std::optional<NearbyColumn> as_nearby_column(const Expr &coordinate, const std::string &name, const Expr &min,
                                             const Expr &extent) {
    Expr map = FlipAsArithmetic().mutate(coordinate), holds = const_true();
    while ((map.as<Min>() != nullptr || map.as<Max>() != nullptr) && is_known_to_host(children(map)[1])) {
        const Expr bound = children(map)[1];
        holds = holds && (map.as<Min>() != nullptr ? bound >= min + extent - 1 : bound <= min);
        map = children(map)[0];
    }
    const Expr own = variable(name), run = variable("run");
    if (is_const(simplify(substitute(name, own + 1, map) - map))) return std::nullopt;
    std::vector<int64_t> columns;
    std::optional<NearbyColumn> of_one_run;
    for (int period = 1; period <= longest_period; period++) {
        const std::optional<int64_t> last = value_at(map, name, period - 1);
        if (!last || *last < 0) break;
        columns.push_back(*last);
        if (period == 1 || std::ranges::max(columns) >= period) continue;
        const Expr place = variable(axis::n) % period;
        const Neighbour neighbour{0, variable(axis::n) - place + substitute(name, place, map), period};
        bool repeats = value_at(map, name, period) == columns[0] + period;
        for (int i = 0; repeats && i < period; i++)
            repeats = value_at(map - run * period, name, run * period + i) == columns[i];
        if (repeats) return NearbyColumn{neighbour, holds && min % period == 0 && extent % period == 0};
        const bool permutes =
            std::set(columns.begin(), columns.end()).size() == columns.size() && !std::ranges::is_sorted(columns);
        if (permutes && !of_one_run) of_one_run = NearbyColumn{neighbour, holds && min == 0 && extent == period};
    }
    return of_one_run;
}

bool lies_in_same_lane(const Neighbour &neighbour) {
    // A lane has two neighbouring columns of each 8, and the four lanes run the same instructions.
    for (int column = 0; column < std::lcm(neighbour.period, 8); column++) {
        const int lane_column = column % 8 / 2 * 2;
        const int64_t of_first_lane = value_at(neighbour.column, axis::n, column - lane_column).value_or(2);
        if (of_first_lane % 8 >= 2 || value_at(neighbour.column, axis::n, column) != of_first_lane + lane_column)
            return false;
    }
    return true;
}

bool keeps_runs(const Neighbour &neighbour) {
    const auto of = [&](int column) { return value_at(neighbour.column, axis::n, column).value_or(-1); };
    for (int column = 0; column < std::lcm(neighbour.period, 8); column++)
        if (of(column) != of(column / 8 * 8) / 8 * 8 + of(column % 8) % 8) return false;
    return true;
}

} // namespace sylvite::backend
