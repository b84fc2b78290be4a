// A barrier that counts, and that records a wait which would have blocked.
#pragma once
#include "scalars.cuh"

struct Barrier {
    int arrivals = 0, pending = 0, expected_bytes = 0;
    u32 phase = 0;
    bool blocked = false;

    void init(int count) { arrivals = pending = count; }
    void arrive() {
        if (--pending > 0) return;
        pending = arrivals;
        phase ^= 1;
    }
    void arrive_expecting(int bytes) { expected_bytes += bytes; }
    void wait(u32 parity) { blocked = parity == phase; }
};
