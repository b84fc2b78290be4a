#include "tools/check/sweep.h"

#include "abi/kernel_table.h"
#include "abi/text.h"
#include "planning/families.h"
#include "tools/check/rows.h"

#include <algorithm>

namespace sylvite::oracle {
namespace {

/// Whether the choice is of this pipeline, and the variant is among its kernels.
bool is_of(const Choice &choice, const sylvite_pipeline *pipeline, const std::string &variant) {
    std::istringstream kernels(choice.variant);
    for (std::string kernel; choice.pipeline == pipeline && std::getline(kernels, kernel, '+');)
        if (kernel.substr(0, kernel.find('/')) == variant) return true;
    return false;
}

/// A fault in a fold across lanes or warps shows only at some widths, so a row operation gets peaks at every one.
std::vector<Data> data_for(const Case &check, int turn) {
    const Data extreme = extreme_data.at((turn + 1) % extreme_data.size());
    if (check.call.as<RowCall>() == nullptr || extreme == Data::peaks) return {Data::ordinary, extreme};
    return {Data::ordinary, Data::peaks, extreme};
}

} // namespace

CaseFinder::CaseFinder(const sylvite_pipeline *pipeline, const std::string &variant, const Device &device)
    : pipeline(pipeline), variant(variant), random(std::hash<std::string>()(sylvite_pipeline_name(pipeline) + variant)),
      device_(device) {}

Case CaseFinder::first_accepted(const std::string &forced, const std::function<AnyCall(int)> &draw) {
    constexpr int most_tries = 2000;
    std::string refusal;
    for (int tries = 0; tries < most_tries; tries++) {
        Case check = {draw(tries), Data::ordinary, static_cast<unsigned>(random.bits()), forced};
        try {
            const Choice choice = dry_run(check, device_);
            if (is_of(choice, pipeline, variant)) return check;
            refusal = concat(describe(check), " ran \"", choice.variant, "\"");
        } catch (const Error &error) {
            // A variant may turn down what it was not scheduled for. Any other error is a fault.
            if (error.status() != SYLVITE_INVALID_ARGUMENT) throw;
            refusal = error.what();
        }
    }
    throw std::runtime_error(concat("the variant took none of ", most_tries, " calls; the last: ", refusal));
}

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
