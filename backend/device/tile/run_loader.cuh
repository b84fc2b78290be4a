// Fetches each lane's runs of an operand ahead of their use. Registers could not hold enough to keep DRAM busy, so
// whole words wait in shared memory, where only the lane that copied them reads them, and no barrier is needed.
#pragma once
#include "instructions/mma.cuh"
#include "tile/decoding.cuh"

/// A lane has `count` runs in each of a step's `slices` of k.
template <class Reader, int slices, int count, int threads>
class RunLoader {
public:
    struct alignas(16) Stage {
        u32 words[count][at_least(Reader::whole_words, 1)][threads];
    };

    /// `load(i, fetcher)` calls the reader's `load` for run i.
    template <class Load>
    INLINE void copy_words(Stage &stage, Load load) const {
        EACH (i, count) load(i, CopyWords{stage.words[i], thread});
    }

    /// Elements of less than a word go to registers, a step ahead.
    template <class Load>
    INLINE void load_elements(int slice, Load load) {
        EACH (i, count) load(i, LoadElements{{coming[slice][i]}});
    }

    /// What `load_elements` last asked for becomes this step's.
    INLINE void advance() {
        EACH (slice, slices)
            EACH (i, count)
                EACH (word, Reader::loaded_words) elements[slice][i][word] = coming[slice][i][word];
    }

    /// `read` reads the front one, since registers can't be indexed at run time.
    INLINE void move_to_front(int slice) {
        EACH (i, count)
            EACH (word, Reader::loaded_words) elements[0][i][word] = elements[slice][i][word];
    }

    template <class Load>
    INLINE void read(const Stage &stage, int i, Load load, u32 (&to)[Reader::loaded_words]) const {
        EACH (word, Reader::loaded_words) to[word] = elements[0][i][word];
        load(i, ReadWords{stage.words[i], thread, to});
    }

private:
    struct CopyWords {
        u32 (*words)[threads];
        u32 thread;
        template <int bytes>
        INLINE void fetch(int word, const void *from) const {
            if constexpr (bytes >= 4) copy_ahead<bytes>(words[word] + thread * (bytes / 4), from);
        }
    };
    struct ReadWords {
        const u32 (*words)[threads];
        u32 thread, *to;
        template <int bytes>
        INLINE void fetch(int word, const void *) const {
            if constexpr (bytes >= 4) {
                const auto vector = reinterpret_cast<const Packed<4, bytes / 4> *>(words[word])[thread];
                EACH (i, bytes / 4) to[word + i] = vector.word[i];
            }
        }
    };
    struct LoadElements {
        LoadIntoRegisters registers;
        template <int bytes>
        INLINE void fetch(int word, const void *from) const {
            if constexpr (bytes < 4) registers.fetch<bytes>(word, from);
        }
    };

    const u32 thread = kept(threadIdx.x);
    u32 coming[slices][count][Reader::loaded_words] = {}, elements[slices][count][Reader::loaded_words];
};
