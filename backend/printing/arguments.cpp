#include "backend/printing/arguments.h"

#include "backend/algorithm/buffers.h"
#include "backend/printing/code.h"
#include "backend/printing/scalar.h"

namespace sylvite::backend {

std::string Arguments::add(const std::string &name, const char *suffix, const std::string &type, const Expr &value) {
    auto slot = std::ranges::find_if(
        slots_, [&](const Slot &known) { return known.type == type && graph_equal(known.value, value); });
    if (slot == slots_.end()) {
        std::string field = identifier(name) + suffix;
        if (std::ranges::count(slots_, field, &Slot::field) > 0) field += concat("_", slots_.size());
        slot = slots_.insert(slot, {field, type, value});
    }
    return "args." + slot->field;
}

std::optional<int64_t> Arguments::as_constant(const Expr &value) const {
    return constants_.empty() ? std::nullopt : as_const_int(simplify(substitute(constants_, value)));
}

std::string Arguments::scalar(const std::string &name, const Expr &value) {
    if (const std::optional<int64_t> constant = as_constant(value))
        return concat(type_name(value.type()), "(", *constant, ")");
    // A suffix keeps a user's name from being a keyword.
    return add(name, parse_buffer_field(name) ? "" : "_value", type_name(value.type()) + " ", value);
}

std::string Arguments::pointer(const std::string &name, Type element, const Expr &address) {
    return add(name, "_data", type_name(element) + " *", address);
}

std::string Arguments::declaration() const {
    Code code;
    code.open("struct Arguments");
    for (const Slot &slot : slots_) code.line("alignas(8) ", slot.type, slot.field, ";");
    if (slots_.empty()) code.line("u64 unused;");
    code.close(";");
    return code.text();
}

Expr Arguments::pack() const {
    std::vector<Expr> words;
    words.reserve(slots_.size() + 1);
    // Kernels read only the bits of a slot's type, so filling its word must not look like widening it.
    for (const Slot &slot : slots_)
        words.push_back(slot.value.type() == Int(32) ? reinterpret<uint32_t>(slot.value) : slot.value);
    if (words.empty()) words.emplace_back();
    return pack_words(words, variables_);
}

Expr pack_words(const std::vector<Expr> &words, Arguments::Variables variables) {
    std::vector<Expr> fields;
    fields.reserve(words.size());
    for (const Expr &word : words) {
        Expr value = !word.defined() ? Expr(0) : variables == Arguments::Variables::in_scope ? word : on_host(word);
        if (value.type().is_float()) value = reinterpret(UInt(value.type().bits()), value);
        fields.push_back(cast<int64_t>(value));
    }
    return Call::make(Handle(), Call::make_struct, fields, Call::Intrinsic);
}

} // namespace sylvite::backend
