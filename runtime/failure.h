// Errors are exceptions inside the runtime, and a status with a message outside it.
#pragma once
#include "abi/text.h"

#include <sylvite/runtime.hpp>

#include <cstring>

namespace sylvite::runtime {

template <class... Parts>
[[noreturn]] [[gnu::cold]] void fail(sylvite_status status, const Parts &...parts) {
    throw Error(status, concat(parts...).c_str());
}

template <class... Parts>
void require(bool holds, const Parts &...otherwise) {
    if (!holds) [[unlikely]]
        fail(SYLVITE_INVALID_ARGUMENT, otherwise...);
}

/// Records the exception being handled as this thread's last error, after `context`.
sylvite_status record_exception(const char *context) noexcept;

/// The body of a C function.
template <class Body>
sylvite_status guarded(const char *function, const Body &body) noexcept {
    try {
        body();
        return SYLVITE_OK;
    } catch (...) {
        return record_exception(function);
    }
}

/// Checks a caller's struct, where no release has had a smaller one. A larger one has fields that this one can't
/// honour.
template <class Struct>
Struct &checked_struct(const char *name, Struct *given) {
    require(given != nullptr, name, " is NULL, but is required");
    require(given->struct_size == sizeof(Struct), name, ".struct_size is ", given->struct_size, ", but must be ",
            sizeof(Struct), ", the size of the struct in this release");
    return *given;
}

} // namespace sylvite::runtime
