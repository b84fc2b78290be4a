#include "runtime/variants.h"

#include "planning/families.h"

#include <charconv>
#include <cstdlib>
#include <set>

namespace sylvite::runtime {
namespace {

bool is_runnable(const abi::KernelRecord &kernel, const sylvite_device &device) {
    return kernel.architecture.runs_on(device.sm) && kernel.shared_bytes <= device.shared_bytes;
}

void require_usable(const abi::KernelRecord &kernel, const sylvite_device &device, long long conditions) {
    if (!kernel.architecture.runs_on(device.sm))
        fail(SYLVITE_UNSUPPORTED, "the variant ", kernel.name, " is built for ", kernel.architecture,
             ", which this device, an sm_", device.sm, ", can't run");
    if (!is_runnable(kernel, device))
        fail(SYLVITE_UNSUPPORTED, "the variant ", kernel.name, " needs ", kernel.shared_bytes,
             " bytes of shared memory, and this device, an sm_", device.sm, ", has ", device.shared_bytes);
    require((conditions >> kernel.condition & 1) != 0, "the variant ", kernel.name,
            " is scheduled under the condition ", kernel.condition_text, ", which these arguments do not meet");
}

void require_built_for(const abi::KernelTable &table, const sylvite_device &device) {
    std::set<std::string> built;
    for (const abi::KernelRecord &kernel : table.kernels()) {
        if (kernel.architecture.runs_on(device.sm)) return;
        built.insert(concat(kernel.architecture));
    }
    fail(SYLVITE_UNSUPPORTED, "`", table.func, "` was built for ", join(built), ", which this device, an sm_",
         device.sm, ", can't run; build it again with ", planning::target_for(device.sm),
         " among its SMs (SYLVITE_SMS, or sms=)");
}

/// Takes `prefix` and a positive number off the front of `text`, if they are there.
std::optional<int> take_number(std::string_view &text, std::string_view prefix) {
    int number = 0;
    if (!text.starts_with(prefix)) return std::nullopt;
    const char *end = std::from_chars(text.data() + prefix.size(), text.data() + text.size(), number).ptr;
    if (number <= 0) return std::nullopt;
    text.remove_prefix(end - text.data());
    return number;
}

/// Likewise, for two numbers with an x between them.
std::optional<std::array<int, 2>> take_pair(std::string_view &text, std::string_view prefix) {
    std::string_view rest = text;
    const std::optional<int> first = take_number(rest, prefix), second = take_number(rest, "x");
    if (!first || !second) return std::nullopt;
    text = rest;
    return std::array{*first, *second};
}

} // namespace

bool allows_untested() {
    const char *value = std::getenv("SYLVITE_ENABLE_UNTESTED");
    return value != nullptr && std::string_view(value) == "1";
}

std::vector<const abi::KernelRecord *> candidates(const abi::KernelTable &table, abi::Role role,
                                                  const sylvite_device &device, long long conditions,
                                                  const std::function<bool(const abi::KernelRecord &)> &is_wanted) {
    std::vector<const abi::KernelRecord *> found;
    for (const abi::KernelRecord &kernel : table.kernels()) {
        if (kernel.role != role || !is_runnable(kernel, device) || (conditions >> kernel.condition & 1) == 0) continue;
        if ((kernel.is_untested && !allows_untested()) || (is_wanted && !is_wanted(kernel))) continue;
        if (!found.empty() && found[0]->architecture.sm < kernel.architecture.sm) found.clear();
        if (found.empty() || found[0]->architecture == kernel.architecture) found.push_back(&kernel);
    }
    if (found.empty()) require_built_for(table, device);
    if (found.empty())
        fail(SYLVITE_UNSUPPORTED, "this build has no variant of `", table.func, "` for this device, an sm_", device.sm,
             ", and these arguments; add sm_80 to SYLVITE_SMS, and schedule it with no condition");
    return found;
}

std::optional<NamedVariant> find_variant(const abi::KernelTable &table, const char *text, const sylvite_device &device,
                                         long long conditions) {
    if (text == nullptr) return std::nullopt;
    const std::string_view name(text, std::strcspn(text, "/"));
    NamedVariant named;
    for (const abi::KernelRecord &kernel : table.kernels())
        if (kernel.role == abi::Role::variant && name == kernel.name) named.kernel = &kernel;
    if (named.kernel == nullptr) return std::nullopt;
    require_usable(*named.kernel, device, conditions);

    std::string_view rest = text + name.size();
    named.pair = take_pair(rest, "/");
    named.width = take_number(rest, "/w");
    named.cluster = take_pair(rest, "/c");
    require(rest.empty(), "the variant is \"", text,
            "\", but only two positive numbers, such as /2x1, a width, such as /w208, and a cluster, such as /c1x2, "
            "may follow its name");
    return named;
}

} // namespace sylvite::runtime
