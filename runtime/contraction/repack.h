// Copies the operands that a main loop can't address into aligned K-major rows of scratch memory.
#pragma once
#include "abi/requests.h"
#include "runtime/call.h"

namespace sylvite::runtime {

class Repacker {
public:
    Repacker(Call &call, const abi::ContractionRequest &request) : call_(call), request_(request) {}

    /// Gives where the copy will be. With `keep_broadcasts`, batches that share the matrix share its copy.
    abi::Matrix add(const abi::Matrix &from, int rows, int element_bytes, bool keep_broadcasts);
    /// One launch copies all that was added.
    void launch(const abi::KernelTable &table);

private:
    Call &call_;
    const abi::ContractionRequest &request_;
    abi::RepackParams params_{};
    int count_ = 0;
};

} // namespace sylvite::runtime
