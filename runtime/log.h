#pragma once
#include <string>

namespace sylvite::runtime {

bool is_logging();
void write_log(const std::string &line);
/// Goes to the log if there is one, and to standard error if not.
void write_warning(const std::string &line);

} // namespace sylvite::runtime
