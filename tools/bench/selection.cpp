#include "tools/bench/selection.h"

#include "abi/text.h"
#include "tools/bench/drawing.h"
#include "tools/common/cells.h"

#include <algorithm>
#include <iostream>
#include <random>

namespace sylvite::bench {
namespace {

using tools::CommandLine;
using tools::Shape;

constexpr const char *suite =
#include "suite.inc"
    ;

void append(std::vector<Shape> &shapes, const std::vector<Shape> &more) {
    shapes.insert(shapes.end(), more.begin(), more.end());
}

double most_gigaflops(const CommandLine &line) {
    return line.has("max-gflop") ? static_cast<double>(line.number("max-gflop", 0, 1, INT32_MAX)) : INFINITY;
}

std::vector<Shape> drawn_shapes(const CommandLine &line, unsigned seed) {
    const std::string tokens = line.text("tokens", "m");
    if (tokens != "m" && tokens != "k")
        throw std::invalid_argument(concat("--tokens is \"", tokens, "\", but must be m or k"));
    Drawing drawing{static_cast<int>(line.number("draw", 0, 1, 10000)), seed, line.number("step", 1, 1, largest_step),
                    tokens == "k", most_gigaflops(line)};
    const std::vector<std::string> modes = line.list("mode", "bf16");
    std::vector<Shape> shapes;
    if (std::ranges::any_of(modes, tools::is_row_mode)) shapes = draw_rows(drawing);

    // Any count would mostly leave such an operand unaligned for both sides, and so time something else.
    const std::string layout = line.text("layout", "mk,nk");
    const bool tokens_are_contiguous = drawing.tokens_along_k ? layout != "km,kn" : layout.starts_with("km");
    if (tokens_are_contiguous && !line.has("step")) drawing.step = 8;
    if (!std::ranges::all_of(modes, tools::is_row_mode)) append(shapes, draw_products(drawing));
    return shapes;
}

std::vector<Shape> swept_shapes(const CommandLine &line) {
    std::vector<Shape> shapes;
    for (const std::string &text : line.list("sweep")) {
        const size_t cross = std::min(text.find('x'), text.size());
        const long n = tools::parse_integer(text.substr(0, cross)).value_or(0);
        const long k = tools::parse_integer(text.substr(std::min(cross + 1, text.size()))).value_or(0);
        if (std::min(n, k) < 1 || std::max(n, k) > INT32_MAX)
            throw std::invalid_argument(concat("--sweep has \"", text, "\", but takes weights as NxK: 4096x14336"));
        append(shapes, sweep_shapes(n, k, line.number("step", 16, 1, largest_step)));
    }
    if (shapes.empty()) throw std::invalid_argument("--sweep is empty, but takes weights as NxK: 4096x14336");
    return shapes;
}

void keep_wanted(std::vector<Shape> &shapes, const CommandLine &line) {
    std::vector<std::string> groups = line.list("group");
    for (std::string &group : groups) {
        group = tools::plainly_spelled(group);
        if (std::ranges::count(shapes, group, &Shape::group) == 0)
            std::cerr << "sylvite-bench: --group names \"" << group << "\", but no shape is in that group\n";
    }
    const long least_m = line.number("min-m", 0, 0, INT32_MAX);
    const double most_work = most_gigaflops(line);
    std::erase_if(shapes, [&](const Shape &shape) {
        return shape.m < least_m || gigaflops(shape) > most_work ||
               (!groups.empty() && std::ranges::count(groups, shape.group) == 0);
    });
    if (shapes.empty()) throw std::invalid_argument("--group, --min-m and --max-gflop leave no shapes");
}

/// Each mode's first shape, then each one's second, and so on.
std::vector<tools::Run> with_modes_in_turn(const std::vector<tools::Run> &runs) {
    std::map<std::string, size_t> counts;
    std::multimap<size_t, tools::Run> by_turn;
    for (const tools::Run &run : runs) by_turn.emplace(counts[run.mode]++, run);
    std::vector<tools::Run> ordered;
    for (const auto &[turn, run] : by_turn) ordered.push_back(run);
    return ordered;
}

} // namespace

Selection select_runs(const CommandLine &line) {
    if (line.has("tokens") && !line.has("draw")) throw std::invalid_argument("--tokens needs --draw");
    if (line.has("step") && !line.has("draw") && !line.has("sweep"))
        throw std::invalid_argument("--step needs --draw or --sweep");

    Selection selection;
    std::vector<Shape> shapes = tools::given_shapes(line);
    append(shapes, tools::random_shapes(static_cast<int>(line.number("random", 0, 1, 100000)),
                                        line.number("seed", 1, 0, INT32_MAX)));
    if (line.has("draw")) {
        selection.seed = line.number("seed", std::random_device()() % INT32_MAX, 0, INT32_MAX);
        append(shapes, drawn_shapes(line, *selection.seed));
    }
    if (line.has("sweep")) append(shapes, swept_shapes(line));
    if (shapes.empty()) shapes = tools::parse_shape_list(suite, "the suite");
    keep_wanted(shapes, line);

    selection.runs = tools::runs_for(shapes, line);
    if (line.has("draw") || line.has("time-limit")) selection.runs = with_modes_in_turn(selection.runs);
    return selection;
}

} // namespace sylvite::bench
