#include "tools/check/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

namespace sylvite::oracle {
namespace {

struct Format {
    int exponent_bits, fraction_bits;
    bool has_infinity, saturates;

    [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    [[nodiscard]] uint64_t sign() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
    [[nodiscard]] uint64_t largest_code() const {
        return has_infinity ? sign() - (uint64_t{1} << fraction_bits) - 1 : sign() - 2;
    }
    [[nodiscard]] int exponent_of(double size) const {
        return std::max(size == 0 ? 0 - bias() : std::ilogb(size), 1 - bias());
    }

    [[nodiscard]] double value_of(uint64_t code) const {
        const uint64_t size = code & (sign() - 1), one = uint64_t{1} << fraction_bits;
        const auto exponent = static_cast<int>(size >> fraction_bits);
        double value = std::ldexp(static_cast<double>(size % one + (exponent > 0 ? one : 0)),
                                  std::max(exponent, 1) - bias() - fraction_bits);
        if (size > largest_code()) value = has_infinity && size == largest_code() + 1 ? INFINITY : NAN;
        return (code & sign()) != 0 ? -value : value;
    }

    [[nodiscard]] uint64_t code_of(double value) const {
        if (std::isnan(value)) return sign() - 1;
        const double size = std::min(std::abs(value), 1e300);
        const int exponent = exponent_of(size);
        const auto steps = static_cast<uint64_t>(std::nearbyint(std::ldexp(size, fraction_bits - exponent)));
        const uint64_t code = (static_cast<uint64_t>(exponent + bias() - 1) << fraction_bits) + steps;
        return std::min(code, largest_code() + (saturates ? 0 : 1)) | (std::signbit(value) ? sign() : 0);
    }
};

std::optional<Format> format_of(sylvite_type type) {
    switch (type) {
    case SYLVITE_BF16: return Format{8, 7, true, false};
    case SYLVITE_F16: return Format{5, 10, true, false};
    case SYLVITE_F32: return Format{8, 23, true, false};
    case SYLVITE_E4M3: return Format{4, 3, false, true};
    case SYLVITE_E5M2: return Format{5, 2, true, true};
    default: return std::nullopt;
    }
}

} // namespace

double decode(sylvite_type type, const void *element) {
    const size_t bytes = sylvite_type_bytes(type);
    uint64_t bits = 0;
    std::memcpy(&bits, element, bytes);
    if (const std::optional<Format> format = format_of(type)) return format->value_of(bits);
    if (type == SYLVITE_F64) return std::bit_cast<double>(bits);
    const size_t unused = 64 - 8 * bytes;
    const bool is_signed = type >= SYLVITE_I8 && type <= SYLVITE_I64;
    return is_signed ? static_cast<double>(static_cast<int64_t>(bits << unused) >> unused) : static_cast<double>(bits);
}

void encode(sylvite_type type, double value, void *element) {
    const std::optional<Format> format = format_of(type);
    const uint64_t bits = format                ? format->code_of(value)
                          : type == SYLVITE_F64 ? std::bit_cast<uint64_t>(value)
                                                : std::llrint(value);
    std::memcpy(element, &bits, sylvite_type_bytes(type));
}

double rounded(sylvite_type type, double value) {
    uint64_t element = 0;
    encode(type, value, &element);
    return decode(type, &element);
}

double spacing(sylvite_type type, double value) {
    const std::optional<Format> format = format_of(type);
    return format && std::isfinite(value)
               ? std::ldexp(1.0, format->exponent_of(std::abs(value)) - format->fraction_bits)
               : 0;
}

double largest(sylvite_type type) {
    const std::optional<Format> format = format_of(type);
    return format ? format->value_of(format->largest_code()) : INFINITY;
}

} // namespace sylvite::oracle
