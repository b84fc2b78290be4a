#include "backend/routes/contraction/runs.h"

#include "backend/routes/contraction/exactness.h"

#include <bit>
#include <numeric>

namespace sylvite::backend {
namespace {

/// Whether `e` is `name` plus something that the host knows.
bool is_shifted(const Expr &e, const std::string &name) {
    return e.type() == Int(32) && uses(e, {name}) && !has_access(e) && is_known_to_host(simplify(e - variable(name)));
}

/// On the host.
Expr is_multiple(const Expr &e, int of) {
    const ModulusRemainder known = modulus_remainder(e);
    if (known.modulus % of == 0) return make_bool(known.remainder % of == 0);
    const auto is_of_launch = [](const Expr &node) {
        const auto *var = node.as<Variable>();
        return as_access(node) != nullptr ||
               (var != nullptr && !var->param.defined() && !parse_buffer_field(var->name));
    };
    if (!contains(e, is_of_launch)) return e % of == 0;
    if (const auto *product = e.as<Mul>()) return simplify(is_multiple(product->a, of) || is_multiple(product->b, of));
    if (e.as<Add>() == nullptr && e.as<Sub>() == nullptr) return const_false();
    return simplify(is_multiple(children(e)[0], of) && is_multiple(children(e)[1], of));
}

/// How far `access` lies from `first` along their buffer's first dimension, if that is a constant.
std::optional<int64_t> distance_between(const Expr &first, const Expr &access) {
    const auto *a = first.as<Call>(), *b = access.as<Call>();
    if (buffer_name(a) != buffer_name(b) || a->args.empty()) return std::nullopt;
    for (size_t d = 1; d < a->args.size(); d++)
        if (!graph_equal(a->args[d], b->args[d])) return std::nullopt;
    return as_const_int(simplify(b->args[0] - a->args[0]));
}

/// Takes a lane's place in its run out of each quotient and remainder that it can't change, which Halide's simplifier
/// does only for some divisors.
struct SeparateLane : IRMutator {
    using IRMutator::visit;

    /// An aligned part, and what is left.
    std::pair<Expr, int> split(const Expr &given, const Expr &divisor) {
        const Expr e = simplify(mutate(given));
        const ModulusRemainder known = modulus_remainder(e);
        const int64_t step = std::gcd(known.modulus, as_const_int(divisor).value_or(1));
        const int rest = is_positive_const(divisor) && e.type() == Int(32)
                             ? static_cast<int>((known.remainder % step + step) % step)
                             : 0;
        return {rest == 0 ? e : simplify(e - rest), rest};
    }
    Expr visit(const Div *op) override { return Div::make(split(op->a, op->b).first, mutate(op->b)); }
    Expr visit(const Mod *op) override {
        const auto [aligned, rest] = split(op->a, op->b);
        return Mod::make(aligned, mutate(op->b)) + rest;
    }
};

constexpr int all_runs_shift = 30;

/// On the host: how many of the run's last bits `e` ignores.
Expr ignored_bits(const Expr &e) {
    if (!uses(e, {run_index})) return all_runs_shift;
    const std::vector<Expr> parts = children(e);
    if (parts.empty()) return 0;
    if (parts.size() == 2 && parts[0].as<Variable>() != nullptr && is_known_to_host(parts[1])) {
        if (e.as<Div>() != nullptr && is_positive_const(parts[1]))
            return std::countr_zero(static_cast<uint64_t>(as_const_int(parts[1]).value_or(1)));
        if (Call::as_intrinsic(e, {Call::shift_right}) != nullptr) return cast<int>(parts[1]);
    }
    Expr least = all_runs_shift;
    for (const Expr &part : parts) least = min(least, ignored_bits(part));
    return least;
}

/// Loads that lie at known distances from each other.
using Line = std::map<int64_t, Expr>;

std::vector<Line> lines_of(const std::vector<Expr> &accesses) {
    std::vector<Line> lines;
    for (const Expr &access : accesses) {
        const auto joins = [&](Line &line) {
            const std::optional<int64_t> distance = distance_between(line.begin()->second, access);
            return distance && line.emplace(line.begin()->first + *distance, access).second;
        };
        if (std::ranges::none_of(lines, joins)) lines.push_back({{0, access}});
    }
    return lines;
}

/// A scalar input that is added to a narrow code, as a zero point is, is taken to be small too.
Assumed assume_small_offsets(Algorithm &algorithm, const Assumed &given) {
    constexpr int largest = 128;
    const auto offsets_code = [&](const Expr &e) {
        if (e.type() != Int(32) || (e.as<Add>() == nullptr && e.as<Sub>() == nullptr)) return false;
        const Expr code = children(e)[0], offset = children(e)[1];
        const std::optional<IntegerRange> range =
            has_access(code) && is_known_to_host(offset) ? integer_range(code) : std::nullopt;
        return range && range->is_within(-largest, largest) && offset.as<Variable>() != nullptr;
    };
    Assumed result = given;
    ExprMap<Expr> small;
    for (const Expr &sum : find_outermost(given.value, offsets_code)) {
        const Expr offset = children(sum)[1], clamped = max(min(offset, largest), -largest);
        small[sum] = algorithm.replace(sum, {{offset, clamped}});
        result.holds = result.holds && offset == clamped;
    }
    result.value = algorithm.replace(given.value, small);
    return result;
}

class RunAnalysis {
public:
    RunAnalysis(Algorithm &algorithm, const std::vector<Expr> &values, const AxisList &k, int length)
        : algorithm_(algorithm), k_(k), along_k_(k.names()) {
        along_k_.insert(run_index);
        const Assumed inside = assume_small_offsets(algorithm, assume_inside(algorithm, bundled(values), k));
        run_.length = length;
        run_.holds = k.is_nested() ? inside.holds && k.extents[0] % length == 0 : inside.holds;
        std::vector<Expr> lanes;
        for (int lane = 0; lane < length; lane++)
            lanes.push_back(at_lane(algorithm, inside.value, k.part(0), length, lane));
        all_ = bundled(lanes);
    }

    RunValues analyse() {
        const auto varies = [&](const Expr &e) { return as_access(e) != nullptr && uses(e, along_k_); };
        // A load at a loaded coordinate, as from a table of codes, must wait until the run is decoded.
        const auto can_lead = [&](const Expr &e) {
            return varies(e) && e.type().bits() <= 32 && !contains(bundled(e.as<Call>()->args), varies);
        };
        for (const Line &line : lines_of(find_outermost(all_, can_lead))) add_line(line);
        run_.whole_words = run_.words;
        run_.sharing_shift = k_.is_nested() ? 0 : all_runs_shift;
        for (const Line &element : short_elements_) {
            add_load(element, element.begin()->second.type().bytes());
            run_.sharing_shift = min(run_.sharing_shift, ignored_bits(element.begin()->second));
        }

        const std::vector<Expr> lanes = children(algorithm_.replace(all_, variables_));
        run_.lanes.resize(children(lanes[0]).size());
        for (const Expr &lane : lanes)
            for (size_t i = 0; i < run_.lanes.size(); i++) run_.lanes[i].push_back(children(lane)[i]);
        return run_;
    }

private:
    void add_line(const Line &line) {
        const Expr first = line.begin()->second;
        const int element_bytes = first.type().bytes(), bytes = static_cast<int>(line.size()) * element_bytes;
        const bool is_dense = line.rbegin()->first - line.begin()->first + 1 == std::ssize(line);
        const int vector_bytes = std::gcd(bytes, 16);
        const Expr aligned = is_dense && vector_bytes >= 4 && vector_bytes > element_bytes
                                 ? starts_vector(first, vector_bytes)
                                 : const_false();
        if (is_const_zero(aligned)) {
            for (const auto &entry : line) {
                if (element_bytes == 4) add_load({entry}, element_bytes);
                if (element_bytes < 4) short_elements_.push_back({entry});
            }
            return;
        }
        add_load(line, vector_bytes);
        run_.holds = run_.holds && (aligned || !run_.loads.back().needed);
    }

    void add_load(const Line &line, int vector_bytes) {
        RunLoad load{line.begin()->second, 0, vector_bytes, run_.words, const_false()};
        for (const auto &[place, access] : line) {
            const Expr held = variables_[access] =
                variable(concat("contraction.held_", run_.held.size()), access.type());
            run_.held[held] = {load.word + load.bytes / 4, load.bytes % 4 * 8};
            load.bytes += access.type().bytes();
            if (!is_const_one(load.needed)) load.needed = simplify(load.needed || is_needed_by(all_, access));
        }
        // With strides of 32 bits, an address takes one instruction.
        const auto *first = load.first.as<Call>();
        for (int d = 0; d < std::ssize(first->args); d++) {
            const Expr stride = stride_in_bytes(first, d);
            if (uses(first->args[d], along_k_))
                run_.holds = run_.holds && (abs(stride) <= Expr(double{INT32_MAX}) || !load.needed);
        }
        run_.words += (load.bytes + 3) / 4;
        run_.loads.push_back(load);
    }

    Algorithm &algorithm_;
    const AxisList &k_;
    Names along_k_;
    Expr all_;
    ExprMap<Expr> variables_;
    std::vector<Line> short_elements_;
    RunValues run_;
};

} // namespace

Assumed assume_inside(Algorithm &algorithm, const Expr &e, const AxisList &axes) {
    const std::string name = axes.part(0);
    const auto is_bound = [&](const Expr &node) {
        const IRNodeType type = node.node_type();
        const bool is_ordering = type == IRNodeType::Min || type == IRNodeType::Max || type == IRNodeType::LT ||
                                 type == IRNodeType::LE || type == IRNodeType::GT || type == IRNodeType::GE;
        const std::vector<Expr> sides = is_ordering ? children(node) : std::vector<Expr>();
        return is_ordering && ((is_shifted(sides[0], name) && is_known_to_host(sides[1])) ||
                               (is_shifted(sides[1], name) && is_known_to_host(sides[0])));
    };
    Assumed result{e, const_true()};
    // A clamp is one bound within another.
    for (std::vector<Expr> bounds; !(bounds = find_outermost(result.value, is_bound)).empty();) {
        ExprMap<Expr> replacements;
        for (const Expr &bound : bounds) {
            const Expr unclamped = children(bound)[uses(children(bound)[0], {name}) ? 0 : 1];
            const Expr assumed = replacements[bound] = bound.type().is_bool() ? substitute(name, 0, bound) : unclamped;
            for (const Expr &end : {Expr(0), axes.extents[0] - 1})
                result.holds = result.holds && substitute(name, end, bound == assumed);
        }
        result.value = algorithm.replace(result.value, replacements);
    }
    return result;
}

Expr at_lane(Algorithm &algorithm, const Expr &e, const std::string &name, int length, int lane) {
    // Only coordinates are simplified, since that would reorder the arithmetic of floats.
    const auto is_coordinate = [&](const Expr &node) {
        return uses(node, {name}) && !contains(node, [](const Expr &part) {
                   return as_access(part) != nullptr || part.type().is_float() ||
                          Call::as_intrinsic(part, {Call::bundle}) != nullptr;
               });
    };
    ExprMap<Expr> coordinates;
    for (const Expr &coordinate : find_outermost(e, is_coordinate))
        coordinates[coordinate] = substitute_in_all_lets(
            simplify(SeparateLane().mutate(substitute(name, variable(run_index) * length + lane, coordinate))));
    return algorithm.replace(e, coordinates);
}

Expr stride_in_bytes(const Call *access, int dimension) {
    return cast<double>(cast<int64_t>(buffer_field(buffer_name(access), "stride", dimension))) * access->type.bytes();
}

Expr starts_vector(const Expr &first, int bytes) {
    const auto *access = first.as<Call>();
    const std::string buffer = buffer_name(access);
    const int length = bytes / access->type.bytes();
    const Expr coordinate_fits = is_multiple(access->args[0], length);
    if (is_const_zero(coordinate_fits)) return const_false();
    const auto stride = [&](int d) { return cast<int64_t>(buffer_field(buffer, "stride", d)); };
    Expr holds = coordinate_fits && stride(0) == 1 && origin_address(access) % bytes == 0;
    for (int d = 1; d < std::ssize(access->args); d++)
        holds = holds && (stride(d) % length == 0 ||
                          (buffer_field(buffer, "extent", d) == 1 && buffer_field(buffer, "min", d) == 0));
    return holds;
}

Expr lies_in_vectors(Algorithm &algorithm, const Expr &access, const AxisList &axes, int length, int repeats) {
    const Assumed inside = assume_inside(algorithm, access, axes);
    const Expr first = at_lane(algorithm, inside.value, axes.part(0), length, 0);
    for (int lane = 1; lane < length; lane++)
        if (distance_between(first, at_lane(algorithm, inside.value, axes.part(0), length, lane)) != lane / repeats)
            return const_false();
    const Expr aligned = starts_vector(first, std::min(length / repeats * access.type().bytes(), 16));
    if (is_const_zero(aligned)) return const_false();
    return inside.holds && aligned && (axes.is_nested() ? axes.extents[0] % length == 0 : const_true());
}

Expr is_needed_by(const Expr &root, const Expr &part) {
    std::map<Expr, Expr, ExprCompare> known;
    const std::function<Expr(const Expr &)> needs = [&](const Expr &e) -> Expr {
        if (graph_equal(e, part)) return const_true();
        if (const auto found = known.find(e); found != known.end()) return found->second;
        if (const auto *choice = e.as<Select>(); choice != nullptr && is_known_to_host(choice->condition))
            return known[e] =
                       simplify(select(choice->condition, needs(choice->true_value), needs(choice->false_value)));
        Expr condition = const_false();
        for (const Expr &child : children(e)) {
            const Expr by_child = needs(child);
            if (is_const_one(by_child)) return known[e] = by_child;
            if (!is_const_zero(by_child)) condition = simplify(condition || by_child);
        }
        return known[e] = condition;
    };
    return needs(root);
}

RunValues analyse_runs(Algorithm &algorithm, const std::vector<Expr> &values, const AxisList &k, int length) {
    return RunAnalysis(algorithm, values, k, length).analyse();
}

} // namespace sylvite::backend
