#include "runtime/failure.h"

#include <array>
#include <cstdio>

namespace sylvite::runtime {
namespace {

// A fixed buffer, so that running out of memory can be reported too.
thread_local std::array<char, 2048> last_error;

sylvite_status record(sylvite_status status, const char *context, const char *message) {
    std::snprintf(last_error.data(), last_error.size(), "%s: %s", context, message);
    return status;
}

} // namespace

sylvite_status record_exception(const char *context) noexcept {
    try {
        throw;
    } catch (const Error &error) {
        return record(error.status(), context, error.what());
    } catch (const std::bad_alloc &) {
        return record(SYLVITE_OUT_OF_MEMORY, context, "the host is out of memory");
    } catch (const std::exception &error) {
        return record(SYLVITE_INTERNAL_ERROR, context, error.what());
    } catch (...) {
        return record(SYLVITE_INTERNAL_ERROR, context, "an unknown exception was thrown");
    }
}

} // namespace sylvite::runtime

const char *sylvite_last_error() {
    return sylvite::runtime::last_error.data();
}

const char *sylvite_version() {
    return SYLVITE_VERSION;
}
