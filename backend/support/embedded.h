// Source files that are built into the back end, so that it needs no files of its own at run time.
#pragma once
#include <map>
#include <string>

namespace sylvite::backend {

/// By the path that includes them: the device headers, and those of abi/.
const std::map<std::string, std::string> &embedded_files();

} // namespace sylvite::backend
