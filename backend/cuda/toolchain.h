// Compiles CUDA source with NVRTC, into a compressed fat binary.
#pragma once
#include "abi/kernel_table.h"
#include "backend/support/error.h"

#include <filesystem>
#include <string>

namespace sylvite::backend {

/// A legal schedule that the assembler could only make slow code of.
class SlowKernel : public BuildError {
public:
    using BuildError::BuildError;
};

struct CompileOptions {
    bool must_be_fast = true; // Throws SlowKernel for spills and serialised wgmma.
    bool may_fuse = true;     // Without this the source alone decides the rounding, so all its variants round alike.
};

struct Toolchain {
    std::filesystem::path kernel_directory; // Each kernel's files are left in a folder of its architecture.
    std::string fatbinary = "fatbinary";

    /// Holds the cubin, and the PTX too if later GPUs can run it. What the KernelCache holds is not compiled.
    [[nodiscard]] std::string compile(const std::string &name, const std::string &source,
                                      abi::Architecture architecture, CompileOptions options) const;
};

/// That of NVRTC's toolkit, or else the one on the PATH.
std::string find_fatbinary();

/// Takes "80", "90a" or "sm_90a".
abi::Architecture parse_architecture(const std::string &text);

} // namespace sylvite::backend
