// Links a library and the runtime into the one file that sylvite_load_kernel() opens.
#pragma once
#include <filesystem>
#include <string>

namespace sylvite::backend {

struct Linking {
    std::string compiler = "c++";
    std::filesystem::path archive, runtime;
};

/// The bytes of the saved kernel of the library `name`.
std::string link_saved_kernel(const std::string &name, const Linking &linking);

} // namespace sylvite::backend
