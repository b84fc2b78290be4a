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

/// An operand that TMA can read, if it is aligned.
struct OperandTensor {
    abi::TensorOf<Expr> request;
    std::vector<Expr> outer_coordinates; // For keys and values: those that follow the key, of the row.
};
std::optional<OperandTensor> query_tensor(const Chain &chain);
std::optional<OperandTensor> key_tensor(const Chain &chain, const Expr &operand, const Expr &size);

} // namespace sylvite::backend
