#include "tools/check/call.h"

#include "abi/text.h"
#include "tools/check/scales.h"

#include <algorithm>

namespace sylvite::oracle {

Sample Call::shrink_to_sample(const LargeInputs &inputs) {
    InputValues gathered = inputs.gather({});
    return {{}, reference(gathered).at("out")};
}

std::vector<int64_t> Call::shape(const std::string &axes) const {
    std::vector<int64_t> sizes;
    for (const char axis : axes) {
        const int64_t size = axis == '1' ? 1 : extent(static_cast<char>(std::tolower(axis)));
        sizes.push_back(std::isupper(axis) != 0 ? scale_blocks(size) : size);
    }
    return sizes;
}

BoundCall::BoundCall(const Call &call, const PlaceTensor &place) {
    Binder binder(call, place, arguments);
    launch = call.bind(binder);
}

BoundCall::BoundCall(const Call &call, sylvite_memory memory)
    : BoundCall(call, [addresses = ImaginaryMemory(memory)](Role, const auto &...description) mutable {
          return addresses.place(description...);
      }) {}

const Argument *BoundCall::find(const std::string &name) const {
    const auto found = std::ranges::find(arguments, name, &Argument::name);
    return found == arguments.end() ? nullptr : &*found;
}

Tensor Binder::add(const std::string &name, Role role, sylvite_type type, const std::string &axes,
                   const Layout &layout) {
    arguments_.push_back({name, role, axes, place_(role, type, call_.shape(axes), layout)});
    return arguments_.back().tensor;
}

OptionalTensor Binder::add_if(bool wanted, const std::string &name, Role role, sylvite_type type,
                              const std::string &axes, const Layout &layout) {
    return wanted ? OptionalTensor(add(name, role, type, axes, layout)) : std::nullopt;
}

std::string describe(const Call &call) {
    std::string text = call.name();
    for (const auto &[name, role, axes, t] : BoundCall(call).arguments)
        text += concat(", ", name, " ", sylvite_type_name(t.type), " [", join(std::span(t.shape, t.rank)), "] by [",
                       join(std::span(t.strides, t.rank)), "] at ", reinterpret_cast<uintptr_t>(t.data) % 256);
    return text;
}

} // namespace sylvite::oracle
