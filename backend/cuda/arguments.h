// What a kernel's algorithm needs from the host: one struct of 8-byte slots, which the runtime passes on unread.
#pragma once
#include "backend/ir.h"

namespace sylvite::backend {

class Arguments {
public:
    /// Each returns the CUDA text that reads the slot. One value is one slot.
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

    std::vector<Slot> slots_;
};

/// A struct of 64-bit words, in host code. Floats keep their bits, and an undefined word is 0.
Expr pack_words(const std::vector<Expr> &words);

template <class Request>
Expr pack_request(const Request &request) {
    static_assert(sizeof(Request) % sizeof(Expr) == 0);
    const auto *first = reinterpret_cast<const Expr *>(&request);
    return pack_words({first, first + sizeof(Request) / sizeof(Expr)});
}

} // namespace sylvite::backend
