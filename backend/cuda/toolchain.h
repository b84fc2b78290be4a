// Compiles CUDA source with NVRTC, into a compressed fat binary.
#pragma once
#include "abi/kernel_table.h"
#include "backend/support/error.h"

#include <filesystem>
#include <functional>
#include <map>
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

/// Kernels that are yet to be compiled into the cache, by their keys.
using Backlog = std::map<std::string, std::function<void()>>;

struct Toolchain {
    std::filesystem::path kernel_directory; // Each kernel's files are left in a folder of its architecture.
    std::string fatbinary = "fatbinary";
    int threads = 1;
    Backlog *backlog = nullptr; // If set, a kernel that is not in the cache is only listed here, and counts as fast.

    /// Holds the cubin, and the PTX too if later GPUs can run it. What the KernelCache holds is not compiled.
    [[nodiscard]] std::string compile(const std::string &name, const std::string &source,
                                      abi::Architecture architecture, CompileOptions options) const;
};

/// A kernel that fails is left for its own compile() to report.
void work_off(const Backlog &backlog, int threads);

/// Tells one build of NVRTC from another, without starting it.
std::string nvrtc_identity();

/// That of NVRTC's toolkit, or else the one on the PATH.
std::string find_fatbinary();

/// Takes "80", "90a" or "sm_90a".
abi::Architecture parse_architecture(const std::string &text);

} // namespace sylvite::backend
