// Where a chain's operands lie in memory.
#pragma once
#include "abi/requests.h"
#include "backend/routes/chain/chain.h"

namespace sylvite::backend {

/// A read whose elements lie at one stride along an axis.
struct Line {
    Expr access, first; // The second is where the axis is 0.
    Expr stride;
};
std::optional<Line> as_line(const Expr &read, const std::string &axis);

/// The line along `depth` that an operand is decoded from.
std::optional<Line> source_of_operand(const Expr &operand);

/// Of each element that an operand is decoded from, or of its own if it has no such line.
int stored_bytes(const Expr &operand);

/// Parts of the keys' and values' coordinates that are worked out ahead: those that only the row decides, once for a
/// tile, and those that a key loads, a step early. None lies in an arm of a select, where it might read what is absent.
struct EarlyIndices {
    std::vector<Expr> of_row, of_key;
};
EarlyIndices early_indices(const Chain &chain);

/// An operand that TMA can read, if it is aligned.
struct OperandTensor {
    abi::TensorOf<Expr> request;
    std::vector<Expr> outer_coordinates; // For keys and values: those that follow the key, of the row.
};
std::optional<OperandTensor> query_tensor(const Chain &chain);
std::optional<OperandTensor> key_tensor(const Chain &chain, const Expr &operand, const Expr &size);

} // namespace sylvite::backend
