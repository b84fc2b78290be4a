#include "tools/check/cases.h"

#include "abi/text.h"
#include "planning/families.h"
#include "tools/check/rows.h"

#include <cmath>

namespace sylvite::oracle {
namespace {

Options options_for(const Case &check, Choice *choice) {
    Options options;
    options.variant = check.variant.empty() ? nullptr : check.variant.c_str();
    options.batch_invariant = check.batch_invariant;
    options.choice = choice;
    return options;
}

Choice dry_run_in(sylvite_memory memory, const Case &check, const Device &device) {
    Choice choice;
    Options options = options_for(check, &choice);
    options.dry_run = &device;
    BoundCall(*check.call, memory).launch(options);
    return choice;
}

std::map<const sylvite_pipeline *, std::vector<AnyCall>> sort_by_pipeline() {
    const Device any_device = planning::typical_device(80);
    std::map<const sylvite_pipeline *, std::vector<AnyCall>> sorted;
    for (const AnyCall &call : catalog().calls) {
        try {
            sorted[dry_run_in(SYLVITE_HOST, {call}, any_device).pipeline].push_back(call);
        } catch (const Error &error) {
            const bool is_left_out = std::string_view(error.what()).find("SYLVITE_PIPELINES") != std::string_view::npos;
            if (!is_left_out) throw;
        }
    }
    return sorted;
}

std::string mismatches(const Case &check, Testbed &testbed, const Options &options) {
    testbed.clear();
    const BoundCall bound(*check.call, [&](Role, const auto &...description) { return testbed.add(description...); });
    Random random(check.seed);
    InputValues inputs = check.call->draw_inputs(check.data, random);
    for (const auto &[name, role, axes, tensor] : bound.arguments)
        if (role != Role::output && tensor.data != nullptr)
            inputs[name] = testbed.on_host(tensor).fill(inputs[name]).values();
    testbed.upload(options.stream);
    bound.launch(options);

    const Outputs expected = check.call->reference(inputs);
    std::string wrong;
    for (const auto &[name, role, axes, tensor] : bound.arguments)
        if (role == Role::output || expected.contains(name))
            wrong += testbed.mismatch(name.c_str(), tensor, expected.at(name).values, expected.at(name).slack);
    return wrong;
}

} // namespace

std::vector<const sylvite_pipeline *> shipped_pipelines() {
    std::vector<const sylvite_pipeline *> all;
    while (const sylvite_pipeline *next = sylvite_shipped_pipeline(static_cast<int32_t>(all.size())))
        all.push_back(next);
    return all;
}

const std::vector<AnyCall> &calls_of(const sylvite_pipeline *pipeline) {
    static const std::map<const sylvite_pipeline *, std::vector<AnyCall>> sorted = sort_by_pipeline();
    const auto found = sorted.find(pipeline);
    if (found == sorted.end())
        throw std::logic_error(concat("no call in tools/check/operations/ runs ", sylvite_pipeline_name(pipeline)));
    return found->second;
}

AnyCall random_call(const sylvite_pipeline *pipeline, Random &random) {
    const std::vector<AnyCall> &calls = calls_of(pipeline);
    AnyCall call = calls[random.below(std::ssize(calls))];
    call->draw_extras(random);
    return call;
}

AnyCall with_sizes(AnyCall call, int64_t m, int64_t n, int64_t k, Random &random) {
    call->resize(m, n, k, random);
    return call;
}

std::string describe(const Case &check) {
    return concat(describe(*check.call), ", data ", name_of(check.data), ", seed ", check.seed,
                  check.batch_invariant ? ", batch-invariant" : "", check.variant.empty() ? "" : ", forced to ",
                  check.variant);
}

Case random_case(const sylvite_pipeline *pipeline, double bits, Random &random) {
    const auto size = [&](double most) { return static_cast<int64_t>(std::exp2(most * random.fraction())); };
    const AnyCall call = random_call(pipeline, random);
    // A few long rows take other kernels than many short ones.
    const double stretch = call.as<RowCall>() != nullptr && random.one_in(3) ? 6 : 0;
    const int64_t m = size(bits - stretch), n = size(bits + 1 + stretch), k = size(bits + 1);
    return {with_sizes(call, m, n, k, random),
            random.one_in(4) ? Data::ordinary : extreme_data.at(random.below(std::ssize(extreme_data))),
            static_cast<unsigned>(random.bits()), "", random.one_in(3)};
}

Choice dry_run(const Case &check, const Device &device) {
    return dry_run_in(check.variant == "cpu" ? SYLVITE_HOST : SYLVITE_DEVICE, check, device);
}

std::string verify(const Case &check, Testbed &testbed, Choice *choice) {
    Choice unwanted;
    if (choice == nullptr) choice = &unwanted;
    try {
        const std::string wrong = mismatches(check, testbed, options_for(check, choice));
        return wrong.empty() ? "" : concat(wrong, describe(check), ", by ", choice->variant);
    } catch (const Error &error) {
        return concat(error.what(), "; ", describe(check));
    }
}

std::string verify(const Case &check, sylvite_memory memory) {
    Testbed testbed(memory);
    return verify(check, testbed);
}

} // namespace sylvite::oracle
