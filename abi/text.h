// Message building, for the back end and the runtime.
#pragma once
#include "abi/kernel_table.h"

#include <sstream>
#include <string>

namespace sylvite {

namespace abi {
inline std::ostream &operator<<(std::ostream &out, const Architecture &architecture) {
    out << "sm_" << architecture.sm;
    return architecture.suffix != 0 ? out << architecture.suffix : out;
}
} // namespace abi

template <class... Parts>
std::string concat(const Parts &...parts) {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    ((text << parts), ...);
    return text.str();
}

template <class Range>
std::string join(const Range &items, const char *separator = ", ") {
    std::string text;
    for (bool first = true; const auto &item : items) {
        text += concat(first ? "" : separator, item);
        first = false;
    }
    return text;
}

} // namespace sylvite
