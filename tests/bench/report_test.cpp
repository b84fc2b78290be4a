#include "tools/bench/json_report.h"
#include "tools/bench/text_report.h"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include <cmath>
#include <sstream>

namespace sylvite::bench {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

Result timed(const tools::Shape &shape, double microseconds, std::optional<double> peer, const char *mode = "bf16") {
    Result result;
    result.shape = shape;
    result.mode = mode;
    result.variant = "sm_90a.128x256x64";
    result.peer = "cublaslt";
    result.microseconds = microseconds;
    result.rate = 1000 / microseconds;
    result.peer_microseconds = peer;
    return result;
}

std::vector<Result> drawn_results() {
    return {timed({"513-1536", 600, 64, 32}, 10, 20),
            timed({"1537-8192", 2000, 64, 32}, 10, 11),
            timed({"513-1536", 700, 64, 32}, 10, 5),
            timed({"513-1536", 600, 64, 32}, 10, 15, "fp8-block"),
            timed({"513-1536", 701, 64, 32}, 4, {}, "fp8-block"),
            timed({"1537-8192", 2001, 64, 32}, 4, {}, "fp8-block")};
}

TEST_CASE("a summary has each band's geometric mean and least, and our rate where the peer refuses") {
    const std::vector<GroupSummary> groups = summarise(drawn_results());
    REQUIRE(groups.size() == 4);
    CHECK(groups[0].mean == Approx(1));
    CHECK(groups[0].worst.m == 700);
    CHECK(groups[2].refused_rate == Approx(250));

    std::ostringstream out;
    print_summary(out, groups, {}, 77);
    CHECK_THAT(out.str(), ContainsSubstring("--seed 77") &&
                              ContainsSubstring("the peer refuses 1, where our rate is 250.0") &&
                              ContainsSubstring("| Band | bf16 | fp8-block |\n"
                                                "|---|---:|---:|\n"
                                                "| 513-1536 | 1.00 (0.50) | 1.50 (1.50), 1 of 2 |\n"
                                                "| 1537-8192 | 1.10 (1.10) | refused |\n"));
}

TEST_CASE("a summary leaves out a survey's runners-up, and results with no peer") {
    std::vector<Result> results = {timed({"", 1, 1, 1}, 10, 12), timed({"", 1, 1, 1}, 24, 12),
                                   timed({"alone", 1, 1, 1}, 10, {})};
    results[1].is_runner_up = true;
    results[2].peer.clear();
    const std::vector<GroupSummary> groups = summarise(results);
    REQUIRE(groups.size() == 1);
    CHECK(groups[0].least == Approx(1.2));
}

TEST_CASE("an inversion sets fewer rows against the quickest larger count of the same weight and mode") {
    std::vector<Result> results;
    for (const auto &[m, microseconds] : {std::pair(256, 50), {264, 120}, {300, 100}, {352, 75}, {400, 80}})
        results.push_back(timed({"sweep", m, 4096, 14336}, microseconds, 50));
    results.push_back(timed({"sweep", 512, 4096, 14336}, 1, 50, "fp8-tensor"));
    results.push_back(timed({"sweep", 512, 4096, 4096}, 1, 50));
    results.push_back(timed({"other", 512, 4096, 14336}, 1, 50));

    const std::vector<Inversion> inversions = worst_inversions(results, 5);
    REQUIRE(inversions.size() == 2);
    CHECK((inversions[0].fewer.m == 264 && inversions[0].more.m == 352 && inversions[1].fewer.m == 300));
    CHECK(inversions[0].ratio == Approx(1.6));
    CHECK(worst_inversions(results, 1).size() == 1);
}

TEST_CASE("the JSON keeps its released keys, and has each result on a line as soon as it is added") {
    std::ostringstream out;
    JsonReport report(out, {{}, "mk,nk", "", 5});
    const std::vector<Result> results = {timed({"a \"b\"", 1, 2, 3}, 1.0 / 3, 1),
                                         timed({"gr\xf6\xdf", 1, 2, 0}, INFINITY, {}),
                                         timed({"gr\u00f6\u00df", 1, 2, 3}, 1, 1)};
    for (const Result &result : results) report.add(result);
    CHECK(std::ranges::count(out.str(), '\n') == 3);
    CHECK(nlohmann::json::parse(out.str() + "]}")["results"].size() == 3);

    report.finish(summarise(results), {});
    const nlohmann::json run = nlohmann::json::parse(out.str());
    CHECK((run.at("device").is_string() && run.at("seed") == 5 && run.at("summary").size() == 3));
    const std::string released = R"({"group": "a \"b\"", "m": 1, "n": 2, "k": 3, "mode": "bf16",
        "variant": "sm_90a.128x256x64", "microseconds": 0.333333, "rate": 3000, "peer": "cublaslt",
        "peer_microseconds": 1, "ratio": 3, "error": null, "peer_error": null, "right": true})";
    CHECK((run["results"][0] == nlohmann::json::parse(released)));
    CHECK(run["results"][1]["microseconds"].is_null());
    CHECK((run["results"][1]["group"] == "gr\u00f6\u00df" && run["results"][2]["group"] == "gr\u00f6\u00df"));
}

} // namespace
} // namespace sylvite::bench
