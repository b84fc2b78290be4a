// Fetches a lane's runs of an operand into registers, a step ahead of their use. A ring in shared memory could hold
// more, but is no quicker, even when TMA fills it.
#pragma once
#include "tile/decoding.cuh"

/// A lane has `runs` in each of `rows`. Each `sharing` of them have the same elements of less than a word, such as
/// scales.
template <class Reader, int rows, int runs, int sharing>
class RunLoader {
public:
    /// `load(row, run, fetcher)` calls the reader's `load`. Whole vectors follow L2's `policy`.
    template <class Load>
    INLINE void load(u64 policy, Load load) {
        EACH (row, rows)
            EACH (run, runs) load(row, run, Fetcher{{coming[row][run]}, run % sharing == 0, policy});
    }

    /// What `load` last asked for becomes this step's.
    INLINE void advance() {
        EACH (row, rows)
            EACH (run, runs)
                EACH (word, Reader::loaded_words)
                    present[row][run][word] = coming[row][word < Reader::whole_words ? run : run - run % sharing][word];
    }

    INLINE const auto &words(int row, int run) const { return present[row][run]; }

private:
    struct Fetcher {
        LoadIntoRegisters registers;
        bool takes_short_elements;
        u64 policy;
        template <int bytes>
        INLINE void fetch(int word, const void *from) const {
            u32 *to = registers.words + word;
            if constexpr (bytes == 16) {
                asm volatile("ld.global.L2::cache_hint.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                             : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                             : "l"(from), "l"(policy));
            } else if (bytes >= 4 || takes_short_elements) {
                registers.fetch<bytes>(word, from);
            }
        }
    };

    u32 coming[rows][runs][Reader::loaded_words] = {}, present[rows][runs][Reader::loaded_words];
};
