// Clusters, and overlap with the neighbouring kernels of a stream. Below sm_90 a cluster is one block.
#pragma once
#include "instructions/shared_memory.cuh"

/// Nothing in global memory may be read or written before this.
INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Publishes no writes, and so does not wait for them to drain.
INLINE void meet_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#else
    __syncthreads();
#endif
}

/// Publishes the block's writes to its own shared memory, which is far quicker than publishing them all.
INLINE void share_with_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#endif
    meet_cluster();
}

/// The two halves of `meet_cluster`.
INLINE void announce_to_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
INLINE void wait_for_cluster() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// The same variable in another block of the cluster.
template <class T>
INLINE T *in_block(T *shared, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
    asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
#endif
    return shared;
}

INLINE void sync_threads(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

INLINE void signal_threads(int barrier, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

INLINE void prefetch_to_l2(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// The aligned 16-byte groups that lie within some bytes. Below sm_90 it does nothing.
INLINE void prefetch_to_l2([[maybe_unused]] const void *global, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
    const int skipped = -u32(u64(global)) % 16, whole = (bytes - skipped) & ~15;
    if (whole > 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(u64(global) + skipped), "r"(whole));
#endif
}

template <int registers>
INLINE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers>
INLINE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}
