#include "tools/check/sweep.h"

#include "abi/kernel_table.h"
#include "abi/text.h"
#include "planning/families.h"

#include <algorithm>
#include <bit>
#include <regex>

namespace sylvite::oracle {
namespace {

/// What a variant's name says of it.
struct Tile {
    int64_t m = 32, n = 32, k = 16, stages = 2, cluster_m = 1, cluster_n = 1, max_splits = 1, narrowest = 0, step = 0;
    bool cluster_shrinks = false, narrows_m = false;

    int64_t &width() { return narrows_m ? m : n; }

    explicit Tile(const std::string &variant) {
        std::smatch found;
        const auto number = [&](int group) { return std::stoll(found[group]); };
        if (std::regex_search(variant, found, std::regex(R"((\d+)x(\d+)x(\d+)_s(\d+))")))
            std::tie(m, n, k, stages) = std::tuple(number(1), number(2), number(3), number(4));
        if (std::regex_search(variant, found, std::regex(R"(_(c|upto)(\d+)x(\d+))")))
            std::tie(cluster_shrinks, cluster_m, cluster_n) = std::tuple(found[1] == "upto", number(2), number(3));
        if (std::regex_search(variant, found, std::regex(R"(_split(\d+))"))) max_splits = number(1);
        if (std::regex_search(variant, found, std::regex(R"(_([mn])(\d+)by(\d+))")))
            std::tie(narrows_m, narrowest, step) = std::tuple(found[1] == "m", number(2), number(3));
    }
};

std::string random_split(const std::string &variant, const Tile &tile, Random &random) {
    if (tile.max_splits == 1) return "";
    const int64_t most_in_cluster = variant.starts_with("sm_90") ? std::min(8 / (tile.cluster_m * tile.cluster_n), tile.max_splits) : 1;
    const int64_t in_cluster = std::min(random.one_of<int64_t>({1, 2, 3, 4, 8}), most_in_cluster);
    const bool stays_in_cluster = variant.starts_with("sm_90") && (tile.narrows_m || variant.find("_swap") == std::string::npos);
    const int64_t across = stays_in_cluster ? 1 : random.one_of<int64_t>({1, 1, 2, 3, 11});
    return concat("/", in_cluster, "x", std::min(across, tile.max_splits / in_cluster));
}

/// Whether the choice is of this pipeline, and the variant is among its kernels.
bool is_of(const Choice &choice, const sylvite_pipeline *pipeline, const std::string &variant) {
    std::istringstream kernels(choice.variant);
    for (std::string kernel; choice.pipeline == pipeline && std::getline(kernels, kernel, '+');)
        if (kernel.substr(0, kernel.find('/')) == variant) return true;
    return false;
}

bool scales_by_blocks(const Product &p) {
    return std::max(p.scale_a, p.scale_b) >= Scale::block_1x128;
}

class CaseFinder {
public:
    CaseFinder(const sylvite_pipeline *pipeline, const std::string &variant, const Device &device)
        : pipeline_(pipeline), variant_(variant), device_(device), tile_(variant),
          random_(std::hash<std::string>()(sylvite_pipeline_name(pipeline) + variant)) {}

    /// Each kind first finds a mode that meets the variant's condition, and then sizes and layouts that suit it.
    Case find(int turn) {
        return std::holds_alternative<Product>(calls_of(pipeline_).front()) ? product_case(turn) : row_case(turn);
    }

private:
    Case forcing(const Call &call, const std::string &variant) {
        return {call, Data::ordinary, static_cast<unsigned>(random_.bits()), variant};
    }

    template <class Draw>
    Case first_accepted(Draw draw) {
        constexpr int most_tries = 2000;
        std::string refusal;
        for (int tries = 0; tries < most_tries; tries++) {
            Case check = draw(tries);
            try {
                const Choice choice = dry_run(check, device_);
                if (is_of(choice, pipeline_, variant_)) return check;
                refusal = concat(describe(check), " ran \"", choice.variant, "\"");
            } catch (const Error &error) {
                // A variant may turn down what it was not scheduled for. Any other error is a fault.
                if (error.status() != SYLVITE_INVALID_ARGUMENT) throw;
                refusal = error.what();
            }
        }
        throw std::runtime_error(concat("the variant took none of ", most_tries, " calls; the last: ", refusal));
    }

    Case product_case(int turn) {
        Tile tile = tile_;
        if (tile.cluster_shrinks) {
            tile.cluster_m >>= random_.below(std::bit_width(static_cast<uint64_t>(tile.cluster_m)));
            tile.cluster_n >>= random_.below(std::bit_width(static_cast<uint64_t>(tile.cluster_n)));
        }
        std::string forced = variant_ + random_split(variant_, tile, random_);
        if (tile.narrowest > 0) {
            if (turn % 3 != 2) tile.width() -= tile.step * (1 + random_.below((tile.width() - tile.narrowest) / tile.step));
            forced += concat("/w", tile.width());
        }
        if (tile.cluster_shrinks) forced += concat("/c", tile.cluster_m, "x", tile.cluster_n);
        const auto mode = std::get<Product>(
            first_accepted([&](int) { return forcing(random_call(pipeline_, random_), forced); }).call);
        const bool is_narrowed = tile.n < tile_.n || tile.m < tile_.m;
        if (mode.is_gated()) tile.n /= 2;
        const auto around = [&](int64_t edge, int step) {
            const std::array<int64_t, 7> sizes = {2 * edge + 1, edge, edge - 1, 1, edge + 1, 2 * edge, edge + 16};
            return sizes.at(step % sizes.size());
        };
        int64_t m = around(tile.m, turn), n = around(tile.n, turn + turn / 7),
                k = around(tile.k, turn + 2 * (turn / 7));
        if (turn % 4 == 0) k += tile.k * (tile.stages + 1); // Round the ring of stages.
        if (turn == 9) k = 0;
        if (is_narrowed && k == 1) k = 2; // One column may count as transposed, which never narrows.
        // More than two tiles for every block of a persistent kernel, with few elements.
        if (turn == 5 && variant_ != "cpu") std::tie(m, n, k) = std::tuple(3, tile.n * 290 + 8, tile.k + 16);
        if (scales_by_blocks(mode)) { // Smaller sizes would make these scales those of another pipeline.
            while (k <= 128) k += 128;
            n = std::max<int64_t>(n, 2);
        }
        return first_accepted([&](int) { return forcing(with_sizes(mode, m, n, k, random_), forced); });
    }

    /// Widths lie round those at which a row outgrows a vector, a warp, a block and a cluster. One that the variant
    /// keeps refusing is halved, which ends near the most that it holds.
    Case row_case(int turn) {
        const Call mode =
            first_accepted([&](int) {
                return forcing(with_sizes(random_call(pipeline_, random_), 33, 512, 0, random_), variant_);
            }).call;
        constexpr std::array<int64_t, 7> edges = {1024, 8, 32768, 128, 16384, 256, 65536};
        return first_accepted([&](int tries) {
            const int64_t edge = std::max<int64_t>(edges.at(turn % edges.size()) >> std::min(tries / 20, 16), 8);
            const int64_t columns = edge + random_.one_of<int64_t>({-7, -1, 0, 0, 1, 16, 133});
            const int64_t rows = std::min(random_.one_of<int64_t>({1, 3, 33, 129, 300, 2000}), 200000 / columns);
            return forcing(with_sizes(mode, rows, columns, 0, random_), variant_);
        });
    }

    const sylvite_pipeline *pipeline_;
    std::string variant_;
    Device device_;
    Tile tile_;
    Random random_;
};

/// A fault in a fold across lanes or warps shows only at some widths, so a row operation gets peaks at every one.
std::vector<Data> data_for(const Case &check, int turn) {
    const Data extreme = extreme_data.at((turn + 1) % extreme_data.size());
    if (std::holds_alternative<Product>(check.call) || extreme == Data::peaks) return {Data::ordinary, extreme};
    return {Data::ordinary, Data::peaks, extreme};
}

} // namespace

std::vector<sylvite_variant> variants_of(const sylvite_pipeline *pipeline) {
    std::vector<sylvite_variant> all(sylvite_variant_count(pipeline), Sized<sylvite_variant>());
    for (int32_t i = 0; i < std::ssize(all); i++) check(sylvite_get_variant(pipeline, i, &all[i]));
    return all;
}

std::vector<std::string> variant_names(const sylvite_pipeline *pipeline) {
    std::vector<std::string> names = {"cpu"};
    for (const sylvite_variant &variant : variants_of(pipeline))
        if (std::ranges::count(names, variant.name) == 0) names.emplace_back(variant.name);
    return names;
}

bool can_run(const sylvite_pipeline *pipeline, const std::string &variant, const std::optional<Device> &device) {
    if (variant == "cpu") return true;
    return device && std::ranges::any_of(variants_of(pipeline), [&](const sylvite_variant &v) {
               if (variant != v.name) return false;
               const std::string name = v.architecture; // Such as "sm_90a".
               const abi::Architecture architecture{std::stoi(name.substr(3)), name.back() >= 'a' ? name.back() : '\0'};
               return architecture.runs_on(device->sm) && v.shared_bytes <= device->shared_bytes;
           });
}

std::vector<Case> cases_for(const sylvite_pipeline *pipeline, const std::string &variant, int count,
                            const Device &device) {
    CaseFinder finder(pipeline, variant, device);
    std::vector<Case> cases;
    for (int turn = 0; turn < count; turn++) cases.push_back(finder.find(turn));
    return cases;
}

std::string sweep_variant(const sylvite_pipeline *pipeline, const std::string &variant, int count, Testbed &testbed) {
    const Device device = variant == "cpu" ? planning::typical_device(80) : usable_gpu().value();
    CaseFinder finder(pipeline, variant, device);
    for (int turn = 0; turn < count; turn++) {
        try {
            Case check = finder.find(turn);
            for (const Data data : data_for(check, turn)) {
                check.data = data;
                Choice choice;
                const std::string wrong = verify(check, testbed, &choice);
                if (!wrong.empty()) return concat("case ", turn, ": ", wrong);
                if (!is_of(choice, pipeline, variant))
                    return concat("case ", turn, ": \"", choice.variant, "\" ran ", describe(check));
            }
        } catch (const std::runtime_error &error) {
            return concat("case ", turn, ": ", error.what());
        }
    }
    return "";
}

} // namespace sylvite::oracle
