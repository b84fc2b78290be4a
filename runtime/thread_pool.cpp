#include "runtime/thread_pool.h"

#include "runtime/fork.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <sched.h>
#include <thread>
#include <vector>

namespace sylvite::runtime {
namespace {

struct Job {
    const std::function<int(int)> &task;
    const long count, batch;
    std::atomic<long> next = 0;
    std::atomic<int> result = 0;
    int helpers = 0;

    [[nodiscard]] bool has_work() const { return next < count && result == 0; }

    void work() {
        while (has_work()) {
            const long first = next.fetch_add(batch);
            for (long i = first; i < std::min(first + batch, count); i++)
                if (const int failure = task(static_cast<int>(i)); failure != 0) result = failure;
        }
    }
};

class Pool {
public:
    Pool() {
        cpu_set_t allowed;
        const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
        try {
            for (; threads_ < cores; threads_++) std::thread([this] { help(); }).detach();
        } catch (const std::system_error &) { // NOLINT(bugprone-empty-catch): fewer threads will do.
        }
    }

    int run(int count, const std::function<int(int)> &task) {
        constexpr int batches_per_thread = 8;
        Job job{task, count, std::max(count / (threads_ * batches_per_thread), 1)};
        std::unique_lock lock(mutex_);
        jobs_.push_back(&job);
        lock.unlock();
        posted_.notify_all();
        job.work();
        lock.lock();
        std::erase(jobs_, &job);
        helper_left_.wait(lock, [&] { return job.helpers == 0; });
        return job.result;
    }

private:
    [[noreturn]] void help() {
        std::unique_lock lock(mutex_);
        while (true) {
            const auto found = std::ranges::find_if(jobs_, &Job::has_work);
            if (found == jobs_.end()) {
                posted_.wait(lock);
                continue;
            }
            Job &job = **found;
            job.helpers++;
            lock.unlock();
            job.work();
            lock.lock();
            if (--job.helpers == 0) helper_left_.notify_all();
        }
    }

    int threads_ = 1;
    std::mutex mutex_;
    std::condition_variable posted_, helper_left_;
    std::vector<Job *> jobs_;
};

std::mutex starting;
Pool *running = nullptr; // Never destroyed: its threads outlive main.

// A child of fork() has none of the pool's threads, so it starts a pool of its own.
[[maybe_unused]] const bool pool_survives_fork =
    hold_across_fork<starting>() && pthread_atfork(nullptr, nullptr, [] { running = nullptr; }) == 0;

Pool &pool() {
    const std::scoped_lock lock(starting);
    if (running == nullptr) running = new Pool;
    return *running;
}

} // namespace

int parallel_for(int count, const std::function<int(int)> &task) {
    if (count <= 1) return count == 1 ? task(0) : 0;
    return pool().run(count, task);
}

} // namespace sylvite::runtime
