#include "runtime/tuning/survey.h"

#include <utility>

namespace sylvite::runtime {
namespace {

thread_local std::vector<Decision> *running = nullptr;

} // namespace

std::vector<Decision> survey(const std::function<void()> &body) {
    struct Scope {
        std::vector<Decision> decisions;
        std::vector<Decision> *outer = std::exchange(running, &decisions);
        ~Scope() { running = outer; }
    } scope;
    body();
    return std::move(scope.decisions);
}

std::vector<Decision> *running_survey() {
    return running;
}

} // namespace sylvite::runtime
