// Makes a Hopper GPU stand in for a Blackwell one, with the sources of the kernels that were built for that.
#pragma once
#include <filesystem>
#include <string>
#include <vector>

namespace sylvite::blackwell {

/// Text of a header that is replaced before it is compiled.
struct Edit {
    std::string header, from, to;
};

struct StandIn {
    int sm = 100;
    std::filesystem::path kernels, model;
    std::vector<Edit> edits;

    /// The cubin of this generated kernel, for sm_90a, with the model in tcgen05.cuh's place.
    [[nodiscard]] std::string compile(const std::string &symbol) const;
};

/// From now on the runtime sees a GPU of that SM version, and each kernel that it loads is compiled anew.
void install(const StandIn &stand_in);

} // namespace sylvite::blackwell
