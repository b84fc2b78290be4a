// Four lanes hold the same two rows of a fragment, so each needs to work out only one row, and to keep half of that.
#pragma once
#include "instructions/shared_memory.cuh"

template <class T>
struct TwoRows {
    T of_row[2];
};

/// Which of its quad's rows a lane works out.
INLINE int own_half() {
    return lane_index() % 2;
}

INLINE bool keeps_odd_words() {
    return lane_index() / 2 % 2;
}

/// The whole warp calls its functions.
template <class T>
class KeptByQuad {
public:
    KeptByQuad() = default;
    /// `value` is that of the row `own_half()`.
    INLINE explicit KeptByQuad(const T &value) {
        const auto all = reinterpret<Words>(value);
        EACH (i, words) kept[i / 2] = i % 2 == 0 || keeps_odd_words() ? all.word[i] : kept[i / 2];
    }

    /// The first word of its own row, or the second if `keeps_odd_words()`.
    INLINE u32 own_word() const { return kept[0]; }

    INLINE TwoRows<T> get() const {
        TwoRows<T> both;
        EACH (r, 2) {
            Words all;
            EACH (i, words) all.word[i] = __shfl_sync(~0u, kept[i / 2], i % 2 * 2 + r, 4);
            both.of_row[r] = reinterpret<T>(all);
        }
        return both;
    }

private:
    static constexpr int words = sizeof(T) / 4;
    struct Words {
        u32 word[words];
    };
    u32 kept[divide_up(words, 2)];
};
