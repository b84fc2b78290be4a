#include "tools/bench/text_report.h"

#include "abi/text.h"

#include <algorithm>
#include <array>
#include <iomanip>

namespace sylvite::bench {
namespace {

/// With negative `decimals`, it has an exponent.
std::string cell(std::optional<double> number, int decimals, const char *otherwise = "-") {
    if (!number) return otherwise;
    return concat(decimals < 0 ? std::scientific : std::fixed, std::setprecision(std::abs(decimals)), *number);
}

void print_row(std::ostream &out, const std::array<std::string, 9> &cells, const std::string &rest) {
    constexpr std::array widths = {-12, -19, -16, 9, 9, 6, 8, 8, 8}; // The negative ones are aligned to the left.
    for (size_t i = 0; i < cells.size(); i++)
        out << concat(widths[i] < 0 ? std::left : std::right, std::setw(std::abs(widths[i])), cells[i], ' ');
    out << ' ' << rest << '\n' << std::flush;
}

void print_group(std::ostream &out, const GroupSummary &g) {
    std::vector<std::string> parts;
    if (g.compared > 0)
        parts.push_back(concat("geometric mean ", cell(g.mean, 3), ", least ", cell(g.least, 3), ", most ",
                               cell(g.most, 3), ", of ", g.compared, "; the least is at ", g.worst.text()));
    if (g.refused > 0)
        parts.push_back(concat("the peer refuses ", g.refused, ", where our rate is ", cell(g.refused_rate, 1)));
    out << concat(std::left, std::setw(28), concat(g.mode, " ", g.group), ' ', join(parts, "; "), '\n');
}

std::string table_cell(const GroupSummary &g) {
    if (g.compared == 0) return "refused";
    const std::string share = g.refused > 0 ? concat(", ", g.compared, " of ", g.compared + g.refused) : "";
    return concat(cell(g.mean, 2), " (", cell(g.least, 2), ")", share);
}

std::vector<std::string> distinct(const std::vector<GroupSummary> &groups, std::string GroupSummary::*member) {
    std::vector<std::string> names;
    for (const GroupSummary &group : groups)
        if (std::ranges::count(names, group.*member) == 0) names.push_back(group.*member);
    return names;
}

void print_table(std::ostream &out, const std::vector<GroupSummary> &groups) {
    const std::vector<std::string> modes = distinct(groups, &GroupSummary::mode);
    out << "| Band | " << join(modes, " | ") << " |\n|---|" << join(std::vector<std::string>(modes.size(), "---:|"), "")
        << '\n';
    for (const std::string &band : distinct(groups, &GroupSummary::group)) {
        out << "| " << band << " |";
        for (const std::string &mode : modes) {
            const auto found =
                std::ranges::find_if(groups, [&](const GroupSummary &g) { return g.mode == mode && g.group == band; });
            out << ' ' << (found == groups.end() ? "" : table_cell(*found)) << " |";
        }
        out << '\n';
    }
}

} // namespace

TextReport::TextReport(std::ostream &out, const Conditions &conditions) : out_(out), seed_(conditions.seed) {
    out_ << conditions.device.name
         << ". The ratio is the peer's time over ours; the rate is TFLOP/s, or GB/s for rows.\n";
    print_row(out_, {"group", "shape", "mode", "us", "peer us", "ratio", "rate", "error", "peer's"}, "variant");
}

void TextReport::add(const Result &r) {
    const std::string cublaslt =
        r.cublaslt_microseconds && !r.is_runner_up ? concat("  cuBLASLt: ", cell(r.cublaslt_microseconds, 2)) : "";
    print_row(out_,
              {r.shape.group, r.shape.text(), r.mode, cell(r.microseconds, 2),
               cell(r.peer_microseconds, 2, r.peer.empty() ? "-" : "refused"), cell(r.ratio(), 3), cell(r.rate, 1),
               cell(r.error, -1), cell(r.peer_error, -1)},
              concat(r.variant, cublaslt, r.is_right ? "" : "  WRONG"));
}

void TextReport::finish(const std::vector<GroupSummary> &groups, const std::vector<Inversion> &inversions) {
    out_ << '\n';
    print_summary(out_, groups, inversions, seed_);
}

void print_summary(std::ostream &out, const std::vector<GroupSummary> &groups, const std::vector<Inversion> &inversions,
                   std::optional<unsigned> seed) {
    for (const GroupSummary &group : groups) print_group(out, group);
    for (const Inversion &i : inversions)
        out << i.mode << ' ' << i.fewer.text() << " takes " << cell(i.ratio, 3) << " times as long as " << i.more.m
            << " rows" << (i.ratio_again ? concat("; side by side, ", cell(i.ratio_again, 3)) : "") << '\n';
    if (seed && !groups.empty()) {
        out << "\nThe geometric mean, and the least, with --seed " << *seed << ":\n\n";
        print_table(out, groups);
    }
    out.flush();
}

} // namespace sylvite::bench
