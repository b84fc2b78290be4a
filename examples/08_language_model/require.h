#pragma once
#include <sstream>
#include <stdexcept>

/// Unless `holds`, throws the parts of the message, joined.
template <class... Parts>
void require(bool holds, const Parts &...parts) {
    if (holds) return;
    std::ostringstream message;
    (message << ... << parts);
    throw std::runtime_error(message.str());
}
