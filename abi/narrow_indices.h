// When a loop nest may work out its indices in 32 bits.
#pragma once

namespace sylvite::abi {

/// In elements, for a buffer and for each term of an index. It leaves room for the sum of a few terms.
constexpr int narrow_index_limit = 1 << 29;

} // namespace sylvite::abi
