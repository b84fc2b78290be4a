// Where a pipeline's buffers lie, as Exprs that its host code can evaluate at a launch.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

std::string buffer_name(const Function &f, int value_index);
std::string buffer_name(const Call *access);

/// A variable such as `a.extent.0`.
struct BufferField {
    std::string buffer, field;
    int dimension;
};
std::optional<BufferField> parse_buffer_field(const std::string &name);
Expr buffer_field(const std::string &buffer, const std::string &field, int dimension);

/// `e`, reading each buffer field from the buffer itself.
Expr on_host(const Expr &e);

Expr device_address(const std::string &buffer);
/// The device address of the element whose coordinates are all 0, which need not exist.
Expr origin_address(const Call *access);

/// An access whose address is linear in some variables.
struct LinearAccess {
    Expr address;                        // With each variable at 0.
    std::map<std::string, Expr> strides; // In elements.
};
std::optional<LinearAccess> as_linear_access(const Expr &e, const Names &variables);

} // namespace sylvite::backend
