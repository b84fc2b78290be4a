#include "tools/bench/json_report.h"

#include "abi/text.h"
#include "tools/common/cells.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace sylvite::bench {
namespace {

using Json = nlohmann::ordered_json;

/// To six digits, since the rest are noise.
Json json_number(std::optional<double> number) {
    return number && std::isfinite(*number) ? Json::parse(concat(*number)) : Json();
}

/// A group's name comes from a shape list, which may be in Latin-1.
Json json_name(const std::string &name) {
    try {
        std::ignore = Json(name).dump();
        return name;
    } catch (const Json::type_error &) {
        return tools::in_utf8(name, "ISO-8859-1");
    }
}

std::string in_ascii(const Json &json) {
    return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Json json_of(const GroupSummary &g) {
    const auto ratio = [&](double value) { return g.compared > 0 ? json_number(value) : Json(); };
    return {{"mode", g.mode},          {"group", json_name(g.group)},
            {"compared", g.compared},  {"mean", ratio(g.mean)},
            {"least", ratio(g.least)}, {"most", ratio(g.most)},
            {"refused", g.refused},    {"refused_rate", g.refused > 0 ? json_number(g.refused_rate) : Json()}};
}

Json json_of(const Inversion &i) {
    return {{"mode", i.mode},
            {"m", i.fewer.m},
            {"n", i.fewer.n},
            {"k", i.fewer.k},
            {"larger_m", i.more.m},
            {"ratio", json_number(i.ratio)},
            {"ratio_again", json_number(i.ratio_again)}};
}

} // namespace

JsonReport::JsonReport(std::ostream &out, const Conditions &conditions) : out_(out) {
    const std::string text = in_ascii({{"device", std::string(conditions.device.name)},
                                       {"sm", conditions.device.sm},
                                       {"multiprocessors", conditions.device.multiprocessors},
                                       {"layout", conditions.layout},
                                       {"out", conditions.out.empty() ? Json() : Json(conditions.out)},
                                       {"seed", conditions.seed ? Json(*conditions.seed) : Json()},
                                       {"results", Json::array()}});
    out_ << text.substr(0, text.rfind(']')) << std::flush; // The list stays open.
}

void JsonReport::add(const Result &r) {
    Json json = {{"group", json_name(r.shape.group)},
                 {"m", r.shape.m},
                 {"n", r.shape.n},
                 {"k", r.shape.k},
                 {"mode", r.mode},
                 {"variant", r.variant},
                 {"microseconds", json_number(r.microseconds)},
                 {"rate", json_number(r.rate)},
                 {"peer", r.peer},
                 {"peer_microseconds", json_number(r.peer_microseconds)},
                 {"ratio", json_number(r.ratio())},
                 {"error", json_number(r.error)},
                 {"peer_error", json_number(r.peer_error)},
                 {"right", r.is_right}};
    if (r.cublaslt_microseconds) json["cublaslt_microseconds"] = json_number(r.cublaslt_microseconds);
    out_ << (is_first_ ? "\n" : ",\n") << in_ascii(json) << std::flush;
    is_first_ = false;
}

void JsonReport::finish(const std::vector<GroupSummary> &groups, const std::vector<Inversion> &inversions) {
    Json rest = {{"summary", Json::array()}, {"inversions", Json::array()}};
    for (const GroupSummary &group : groups) rest["summary"].push_back(json_of(group));
    for (const Inversion &inversion : inversions) rest["inversions"].push_back(json_of(inversion));
    out_ << "\n]," << in_ascii(rest).substr(1) << '\n' << std::flush; // Its keys join the open document.
}

} // namespace sylvite::bench
