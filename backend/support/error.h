#pragma once
#include "abi/text.h"

#include <stdexcept>

namespace sylvite::backend {

/// An algorithm or schedule that can't be compiled. The message says what to change.
class BuildError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
    throw BuildError(concat(parts...));
}

template <class... Parts>
void require(bool holds, const Parts &...otherwise) {
    if (!holds) refuse(otherwise...);
}

} // namespace sylvite::backend
