// The cost model's estimates behind a C interface, for cost_model.py. It needs no GPU.
#include "planning/families.h"
#include "runtime/tuning/survey.h"
#include "tools/common/modes.h"

#include <cstdio>
#include <cstring>

namespace sylvite::fit {
namespace {

using planning::Costs;

/// Those of every problem so far. A plan's number is its place here.
std::vector<runtime::Alternative> plans;
std::string reply;

void add_plans(const Device &device, int argc, char **argv) {
    const tools::CommandLine line(argc, argv, {"mode", "layout", "out"}, {});
    const tools::Run run = tools::runs_for(tools::given_shapes(line), line).at(0);
    Options options;
    options.dry_run = &device;
    std::vector<runtime::Decision> decisions =
        runtime::survey([&] { tools::call_on_imaginary_data(run, line, options); });
    reply.clear();
    for (runtime::Alternative &plan : decisions.at(0).alternatives) {
        reply += plan.variant + '\n';
        plans.push_back(std::move(plan));
    }
}

} // namespace

extern "C" {

/// `Costs` holds nothing but this many doubles.
int sylvite_fit_cost_count() {
    return sizeof(Costs) / sizeof(double);
}

void sylvite_fit_built_costs(double *values) {
    const Costs costs;
    std::memcpy(values, &costs, sizeof(costs));
}

/// Adds the plans of the product that a command line of sylvite-bench names, and returns the first one's number, or -1.
/// `text` then points to their names, one on each line, or to the failure's message.
int64_t sylvite_fit_add_plans(const char *name, int sm, int multiprocessors, int argc, char **argv, const char **text) {
    Device device = planning::typical_device(sm);
    device.multiprocessors = multiprocessors;
    std::snprintf(device.name, sizeof(device.name), "%s", name);
    int64_t first = std::ssize(plans);
    try {
        add_plans(device, argc, argv);
    } catch (const std::exception &error) {
        reply = error.what();
        first = -1;
    }
    *text = reply.c_str();
    return first;
}

void sylvite_fit_estimate(const double *values, int64_t count, const int64_t *numbers, double *microseconds) {
    Costs costs;
    std::memcpy(static_cast<void *>(&costs), values, sizeof(costs));
    for (int64_t i = 0; i < count; i++) microseconds[i] = plans[numbers[i]].estimate(costs);
}

} // extern "C"

} // namespace sylvite::fit
