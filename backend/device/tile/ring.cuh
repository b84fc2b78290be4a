// The ring of full and empty stages that links producers to consumers.
#pragma once
#include "instructions/barriers.cuh"

/// A role's position in a ring.
struct PipelineState {
    int stages, index = 0;
    u32 phase = 0;

    INLINE void advance() {
        if (++index != stages) return;
        index = 0;
        phase ^= 1;
    }
    INLINE void advance(u32 count) {
        const u32 ahead = index + count;
        index = ahead % stages;
        phase ^= ahead / stages & 1;
    }
};

template <int most_stages>
struct Ring {
    Barrier full[most_stages], empty[most_stages];

    /// One thread calls each of these. The instruction is uniform, so lanes would only take turns, slowly.
    INLINE void init_full(int producers) {
        EACH (stage, most_stages) full[stage].init(producers);
    }
    INLINE void init_empty(int consumers) {
        EACH (stage, most_stages) empty[stage].init(consumers);
    }
    INLINE void wait_full(PipelineState state) { full[state.index].wait(state.phase); }
    INLINE void wait_empty(PipelineState state) { empty[state.index].wait(state.phase ^ 1); }
    /// Waits until every stage that was filled before `state` has been handed back.
    INLINE void drain(PipelineState state) {
#pragma unroll 1
        for (int left = state.stages; left > 0; left--, state.advance()) wait_empty(state);
    }
};
