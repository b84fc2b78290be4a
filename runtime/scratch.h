// The device memory that one call needs beside its tensors.
#pragma once
#include "runtime/context.h"

#include <vector>

namespace sylvite::runtime {

/// A launch goes in pieces, so that none of its few blocks of scratch memory passes this.
constexpr long long most_scratch_block_bytes = 64LL << 20;
/// Instead, for an operand that is computed. Each piece ends with a partial wave, and it is often the only way.
constexpr long long most_packed_bytes = 256LL << 20;

/// It takes from the caller's workspace, then from the caller's allocator, and otherwise from the context.
/// What it has taken lasts until the work that the call puts on its stream is done.
class Scratch {
public:
    /// `context` is null for a dry run.
    Scratch(const sylvite_options &options, Context *context);
    Scratch(const Scratch &) = delete;
    Scratch &operator=(const Scratch &) = delete;
    ~Scratch();

    CUdeviceptr take(size_t bytes);
    /// A workspace this large, at any address, would hold all that has been taken.
    [[nodiscard]] size_t workspace_bytes() const;

private:
    [[nodiscard]] CUstream stream() const { return static_cast<CUstream>(options_.stream); }
    [[nodiscard]] CUdeviceptr from_caller(size_t bytes) const;
    CUdeviceptr from_context(size_t bytes);

    const sylvite_options &options_;
    Context *context_;
    size_t taken_bytes_ = 0, workspace_used_ = 0;
    std::vector<CUdeviceptr> pooled_;
    std::vector<BlockCache::Block *> blocks_;
};

} // namespace sylvite::runtime
