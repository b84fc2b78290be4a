// Calls at the edges of a thread's or a process's life.
#include "tests/driver/fixture.h"

#include <atomic>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace sylvite::fake {
namespace {

struct LastCall {
    sylvite_status &status;
    CUstream_st stream;

    ~LastCall() {
        Options options;
        options.stream = &stream;
        status = Driver::multiply(hopper, options);
    }
};

TEST_CASE_METHOD(Driver, "a thread's destructors may make calls") {
    const CUcontext context = fake_contexts().back();
    sylvite_status status = -1;
    std::jthread([&] {
        fake_contexts() = {context};
        // It is made before the runtime's own state for this thread, and so is destroyed after it.
        thread_local const LastCall last{status, {context}};
        multiply(hopper, options);
    }).join();
    CHECK(status == SYLVITE_OK);
    CHECK(fake.launches.size() == 2);
    CHECK(fake.launches.at(1).kernel == fake.launches.at(0).kernel);
}

// The sanitizers' own locks are not safe across fork().
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)

/// The exit status of a child that runs `body`, or -1 if it hangs or crashes.
template <class Body>
int status_of_child(const Body &body) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(10);
        _exit(body());
    }
    int status = 0;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/// It has work for every thread of the pool.
bool sums_rows_on_the_cpu() {
    constexpr int64_t side = 64;
    const std::vector<float> ones(side * side, 1);
    std::vector<float> totals(side);
    reduce({ones.data(), SYLVITE_F32, {side, side}, SYLVITE_HOST}, SYLVITE_SUM, 1,
           {totals.data(), SYLVITE_F32, {side}, SYLVITE_HOST});
    return totals == std::vector<float>(side, side);
}

TEST_CASE_METHOD(Driver, "a program's destructors may make calls") {
    const auto call_dry = [] {
        static const sylvite_device device = {sizeof(device), 90, 132, 232448, ""};
        Options dry;
        dry.dry_run = &device;
        return multiply(hopper, dry) == SYLVITE_OK && sums_rows_on_the_cpu();
    };
    CHECK(status_of_child([&]() -> int {
              std::atexit([] { _exit(decltype(call_dry)()() ? 0 : 1); });
              call_dry();
              std::exit(2);
          }) == 0);
}

TEST_CASE("a child of fork() may make calls, whatever the other threads were doing") {
    REQUIRE(sums_rows_on_the_cpu());
    sylvite_set_log([](const char *, void *) { std::this_thread::yield(); }, nullptr);
    const std::string table = "sylvite-tuning 1\nend\n";
    const auto calls = [&] {
        return sums_rows_on_the_cpu() && sylvite_set_tuning(table.data(), table.size()) == SYLVITE_OK;
    };
    REQUIRE(calls());
    std::atomic<bool> is_done = false;
    std::jthread busy([&] {
        while (!is_done) calls();
    });
    int failures = 0;
    const auto repeated_calls = [&] {
        for (int i = 0; i < 3; i++)
            if (!calls()) return 1;
        return 0;
    };
    for (int child = 0; child < 100 && failures == 0; child++) failures += status_of_child(repeated_calls) != 0 ? 1 : 0;
    is_done = true;
    busy.join();
    sylvite_set_log(nullptr, nullptr);
    CHECK(failures == 0);
}

#endif

} // namespace
} // namespace sylvite::fake
