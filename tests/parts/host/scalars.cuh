// Stands in for the device's header, so that the parts which only work out indices run on the host.
#pragma once
#include <algorithm>
#include <type_traits>

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using std::max;
using std::min;

#define INLINE inline
#define INLINE_LAMBDA
#define EACH(i, count) for (int i = 0; i < (count); i++)

template <class A, class B>
constexpr bool same = std::is_same_v<A, B>;

constexpr int at_least(int value, int floor) {
    return max(value, floor);
}

struct GridIndex {
    u32 x = 0, y = 0, z = 0;
};
inline GridIndex blockIdx, gridDim;

inline u32 __umulhi(u32 a, u32 b) {
    return static_cast<u32>(static_cast<unsigned long long>(a) * b >> 32);
}
