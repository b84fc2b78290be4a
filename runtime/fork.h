// A child of fork() has only the thread that called it, so what the others held must be put right.
#pragma once
#include <mutex>
#include <pthread.h>

namespace sylvite::runtime {

/// Makes fork() wait for `mutex`, so that a child never inherits it locked. Its result is for a static to hold.
template <std::mutex &mutex>
bool hold_across_fork() noexcept {
    const auto unlock = [] { mutex.unlock(); };
    return pthread_atfork([] { mutex.lock(); }, unlock, unlock) == 0;
}

} // namespace sylvite::runtime
