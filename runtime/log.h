#pragma once
#include <string>

namespace sylvite::runtime {

bool is_logging();
void write_log(const std::string &line);

} // namespace sylvite::runtime
