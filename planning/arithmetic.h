#pragma once

namespace sylvite::planning {

constexpr long long divide_up(long long value, long long step) {
    return (value + step - 1) / step;
}

} // namespace sylvite::planning
