// What a chain's directive comes to on one architecture, and whether that is legal.
#pragma once
#include "backend/routes/chain/chain.h"
#include "backend/routes/directives.h"

namespace sylvite::backend {

struct ChainShape : abi::ChainTiling {
    int query_stages = 1, key_stages = 2, value_stages = 2;
    int stage_bytes = 0; // Of one warp, if it is streamed.
    int producer_warps = 0, producer_registers = 0, consumer_registers = 0;
    int threads = 0, shared_bytes = 0, blocks_per_sm = 1;

    [[nodiscard]] std::string name() const;
};

/// Best first: a later one is for a formula that spills in the earlier ones. Refuses if there is none.
std::vector<ChainShape> chain_shapes(const ChainDirective &directive, const Chain &chain,
                                     abi::Architecture architecture);

/// One of the chain's two sizes, if the formula or a buffer's bounds fix it.
std::optional<int> fixed_size(const Expr &size, const Chain &chain);

/// Whether TMA can read all its operands, where they are aligned.
bool is_made_of_tensors(const Chain &chain);

} // namespace sylvite::backend
