#include "runtime/log.h"

#include <sylvite/runtime.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <pthread.h>

namespace sylvite::runtime {
namespace {

std::mutex mutex;
std::atomic<void (*)(const char *, void *)> receiver{nullptr};
void *receiver_data = nullptr;

// Not held across fork(), since a receiver may itself start a program.
[[maybe_unused]] const bool log_survives_fork =
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&mutex); }) == 0;

} // namespace

bool is_logging() {
    static const bool by_environment = [] {
        const char *value = std::getenv("SYLVITE_LOG");
        return value != nullptr && std::string_view(value) == "1";
    }();
    return by_environment || receiver != nullptr;
}

void write_log(const std::string &line) {
    if (is_logging()) write_warning(line);
}

void write_warning(const std::string &line) {
    const std::scoped_lock lock(mutex);
    if (const auto receive = receiver.load()) {
        receive(line.c_str(), receiver_data);
    } else {
        std::fprintf(stderr, "sylvite: %s\n", line.c_str());
    }
}

} // namespace sylvite::runtime

void sylvite_set_log(void (*log)(const char *line, void *user_data), void *user_data) {
    const std::scoped_lock lock(sylvite::runtime::mutex);
    sylvite::runtime::receiver = log;
    sylvite::runtime::receiver_data = user_data;
}
