// Compiles CUDA source with NVRTC, into a compressed fat binary.
#pragma once
#include "abi/kernel_table.h"

#include <filesystem>
#include <string>

namespace sylvite::backend {

struct CompileOptions {
    bool must_be_fast = true; // Refuses spills and serialised wgmma.
    bool may_fuse = true;     // Without this the source alone decides the rounding, so all its variants round alike.
};

struct Toolchain {
    std::filesystem::path kernel_directory; // Each kernel's files are left in a folder of its architecture.
    std::string fatbinary = "fatbinary";

    /// Holds the cubin, and the PTX too if later GPUs can run it. A kernel whose files are up to date is not compiled
    /// again.
    [[nodiscard]] std::string compile(const std::string &name, const std::string &source,
                                      abi::Architecture architecture, CompileOptions options) const;
};

/// That of NVRTC's toolkit, or else the one on the PATH.
std::string find_fatbinary();

/// Takes "80", "90a" or "sm_90a".
abi::Architecture parse_architecture(const std::string &text);

/// Whether this NVRTC has the architecture, with its FP8 matrix instructions.
bool toolkit_supports(abi::Architecture architecture);

} // namespace sylvite::backend
