#include "tools/bench/report.h"

#include "abi/text.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iomanip>
#include <map>

namespace sylvite::bench {
namespace {

std::string json(const std::string &text) {
    std::string result = "\"";
    for (const unsigned char c : text) {
        const bool is_plain = c >= ' ' && c < 0x7f && c != '"' && c != '\\';
        result += is_plain ? concat(c) : concat("\\u", std::hex, std::setfill('0'), std::setw(4), +c);
    }
    return result + "\"";
}

std::string json(std::optional<double> number) {
    return number && std::isfinite(*number) ? concat(*number) : "null";
}

std::string cell(std::optional<double> number, int decimals, const char *otherwise = "-") {
    if (!number) return otherwise;
    return concat(decimals < 0 ? std::scientific : std::fixed, std::setprecision(std::abs(decimals)), *number);
}

std::optional<double> ratio(const Result &r) {
    return r.peer_microseconds ? std::optional(*r.peer_microseconds / r.microseconds) : std::nullopt;
}

constexpr const char *columns = "%-9s %-18s %-16s %9s %9s %6s %8s %8s %8s  %s%s\n";

} // namespace

Report::Report(const std::string &device, bool json_wanted, bool ranks_variants)
    : json_(json_wanted), ranks_variants_(ranks_variants) {
    if (json_) {
        std::printf("{\"device\": %s, \"results\": [", json(device).c_str());
    } else {
        std::printf("%s. The ratio is the peer's time over ours; the rate is TFLOP/s, or GB/s for rows.\n",
                    device.c_str());
        std::printf(columns, "group", "shape", "mode", "us", "peer us", "ratio", "rate", "error", "peer's", "variant",
                    "");
    }
}

void Report::add(const Result &r) {
    if (json_) {
        std::printf("%s\n%s", results_.empty() ? "" : ",",
                    concat("{\"group\": ", json(r.shape.group), ", \"m\": ", r.shape.m, ", \"n\": ", r.shape.n,
                           ", \"k\": ", r.shape.k, ", \"mode\": ", json(r.mode), ", \"variant\": ", json(r.variant),
                           ", \"microseconds\": ", json(r.microseconds), ", \"rate\": ", json(r.rate),
                           ", \"peer\": ", json(r.peer), ", \"peer_microseconds\": ", json(r.peer_microseconds),
                           ", \"ratio\": ", json(ratio(r)), ", \"error\": ", json(r.error),
                           ", \"peer_error\": ", json(r.peer_error), ", \"right\": ", std::boolalpha, r.is_right, "}")
                        .c_str());
    } else {
        std::printf(columns, r.shape.group.c_str(), r.shape.text().c_str(), r.mode.c_str(),
                    cell(r.microseconds, 2).c_str(),
                    cell(r.peer_microseconds, 2, r.peer.empty() ? "-" : "refused").c_str(), cell(ratio(r), 3).c_str(),
                    cell(r.rate, 1).c_str(), cell(r.error, -1).c_str(), cell(r.peer_error, -1).c_str(),
                    r.variant.c_str(), r.is_right ? "" : "  WRONG");
    }
    std::fflush(stdout);
    results_.push_back(r);
}

bool Report::finish() {
    std::map<std::string, std::vector<double>> groups;
    for (const Result *last = nullptr; const Result &r : results_) {
        const bool is_runner_up = ranks_variants_ && last != nullptr && last->shape == r.shape && last->mode == r.mode;
        if (const std::optional<double> value = ratio(r); value && !is_runner_up)
            groups[concat(r.mode, " ", r.shape.group)].push_back(*value);
        last = &r;
    }
    std::printf("%s\n", json_ ? "\n]}" : "");
    for (const auto &[name, ratios] : groups) {
        double logarithms = 0;
        for (const double value : ratios) logarithms += std::log(value);
        if (!json_)
            std::printf("%-28s geometric mean %.3f, least %.3f, most %.3f, of %zu\n", name.c_str(),
                        std::exp(logarithms / static_cast<double>(ratios.size())), std::ranges::min(ratios),
                        std::ranges::max(ratios), ratios.size());
    }
    return std::ranges::all_of(results_, &Result::is_right);
}

} // namespace sylvite::bench
