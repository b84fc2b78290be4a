#pragma once

namespace sylvite::planning {

constexpr long long divide_up(long long value, long long step) {
    return (value + step - 1) / step;
}

constexpr int round_up(int value, int step) {
    return static_cast<int>(divide_up(value, step)) * step;
}

} // namespace sylvite::planning
