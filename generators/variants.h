#pragma once
#include <sylvite/hand_schedules.h>

namespace sylvite::generators {

/// The values of a generator's `variants` parameter.
inline const std::map<std::string, Variants> variant_sets = {{"few", Variants::Few}, {"all", Variants::All}};

} // namespace sylvite::generators
