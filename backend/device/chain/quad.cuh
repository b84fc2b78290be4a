// Four lanes hold the same two rows of a fragment, so what they know of those rows needs only a quarter of the
// registers.
#pragma once
#include "instructions/shared_memory.cuh"

template <class T>
struct TwoRows {
    T of_row[2];
};

/// Each lane of a quad keeps every fourth word of a value that all four had. The whole warp calls its functions.
template <class T>
class KeptByQuad {
public:
    INLINE void put(const T &value) {
        const auto all = reinterpret<Words>(value);
        EACH (i, words) kept[i / 4] = i % 4 == 0 || lane_index() % 4 == i % 4 ? all.word[i] : kept[i / 4];
    }

    INLINE T get() const {
        Words all;
        EACH (i, words) all.word[i] = __shfl_sync(~0u, kept[i / 4], i % 4, 4);
        return reinterpret<T>(all);
    }

private:
    static constexpr int words = sizeof(T) / 4;
    struct Words {
        u32 word[words];
    };
    u32 kept[divide_up(words, 4)];
};
