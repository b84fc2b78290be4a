// What a kernel's algorithm needs from the host: one struct of 8-byte slots, which the runtime passes on unread.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

class Arguments {
public:
    /// Lowering drops the variables that it has no use for, so front-end ones are read from their buffers.
    enum class Variables { front_end, in_scope };

    /// `constants` are the variables that have one value in every call.
    explicit Arguments(Variables variables = Variables::front_end, Bindings constants = {})
        : variables_(variables), constants_(std::move(constants)) {}

    /// The integer that `value` is in every call, if there are constants and they settle it.
    [[nodiscard]] std::optional<int64_t> as_constant(const Expr &value) const;

    /// Each returns the CUDA text that reads the slot. One value is one slot, and a constant takes none.
    std::string scalar(const std::string &name, const Expr &value);
    std::string pointer(const std::string &name, Type element, const Expr &address);

    [[nodiscard]] std::string declaration() const;
    /// The struct's address, in host code.
    [[nodiscard]] Expr pack() const;

private:
    struct Slot {
        std::string field, type;
        Expr value;
    };
    std::string add(const std::string &name, const char *suffix, const std::string &type, const Expr &value);

    Variables variables_;
    Bindings constants_;
    std::vector<Slot> slots_;
};

/// A struct of 64-bit words, in host code. Floats keep their bits, and an undefined word is 0.
Expr pack_words(const std::vector<Expr> &words, Arguments::Variables variables);

template <class Request>
Expr pack_request(const Request &request, Arguments::Variables variables = Arguments::Variables::front_end) {
    static_assert(sizeof(Request) % sizeof(Expr) == 0);
    const auto *first = reinterpret_cast<const Expr *>(&request);
    return pack_words({first, first + sizeof(Request) / sizeof(Expr)}, variables);
}

} // namespace sylvite::backend
