#include "tools/check/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

namespace sylvite::oracle {
namespace {

constexpr int double_fraction_bits = 52, double_bias = 1023;

double power_of_two(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(exponent + double_bias) << double_fraction_bits);
}

/// For 0 to 2^52, with ties to even. Doubles from 2^52 on are spaced by 1, so the addition does the rounding.
uint64_t nearest_integer(double value) {
    return std::bit_cast<uint64_t>(value + 0x1p52) - std::bit_cast<uint64_t>(0x1p52);
}

/// Checks convert millions of elements, so this calls nothing in the maths library.
struct Format {
    int exponent_bits, fraction_bits;
    bool has_infinity, saturates;

    [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    [[nodiscard]] int sign_place() const { return exponent_bits + fraction_bits; }
    [[nodiscard]] uint64_t sign() const { return uint64_t{1} << sign_place(); }
    [[nodiscard]] uint64_t largest_code() const {
        return has_infinity ? sign() - (uint64_t{1} << fraction_bits) - 1 : sign() - 2;
    }
    [[nodiscard]] int exponent_of(double size) const {
        const auto biased = static_cast<int>(std::bit_cast<uint64_t>(size) >> double_fraction_bits);
        return std::max(biased - double_bias, 1 - bias());
    }

    [[nodiscard]] double value_of(uint64_t code) const {
        const uint64_t size = code & (sign() - 1), one = uint64_t{1} << fraction_bits;
        const auto exponent = static_cast<int>(size >> fraction_bits);
        const auto steps = static_cast<int64_t>((size & (one - 1)) + (exponent > 0 ? one : 0));
        double value = static_cast<double>(steps) * power_of_two(std::max(exponent, 1) - bias() - fraction_bits);
        if (size > largest_code()) value = has_infinity && size == largest_code() + 1 ? INFINITY : NAN;
        return std::copysign(value, std::bit_cast<double>(code >> sign_place() << 63));
    }

    [[nodiscard]] uint64_t code_of(double value) const {
        const uint64_t sign_bit = std::bit_cast<uint64_t>(value) >> 63 << sign_place();
        if (std::isnan(value)) return sign_bit | (sign() - 1);
        const double size = std::min(std::abs(value), 1e300);
        const int exponent = exponent_of(size);
        const uint64_t steps = nearest_integer(size * power_of_two(fraction_bits - exponent));
        const uint64_t code = (static_cast<uint64_t>(exponent + bias() - 1) << fraction_bits) + steps;
        return sign_bit | std::min(code, largest_code() + (saturates ? 0 : 1));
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

/// Calls `work` with an unsigned integer as wide as an element of the format.
template <class Work>
void with_code_type(const Format &format, Work work) {
    switch (format.sign_place() + 1) {
    case 8: work(uint8_t{}); break;
    case 16: work(uint16_t{}); break;
    default: work(uint32_t{}); break;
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

void decode_line(sylvite_type type, const char *first, int64_t stride, std::span<double> values) {
    const std::optional<Format> format = format_of(type);
    if (!format) {
        for (int64_t i = 0; i < std::ssize(values); i++) values[i] = decode(type, first + i * stride);
        return;
    }
    with_code_type(*format, [=](auto code) {
        for (int64_t i = 0; i < std::ssize(values); i++) {
            std::memcpy(&code, first + i * stride, sizeof(code));
            values[i] = format->value_of(code);
        }
    });
}

void encode_line(sylvite_type type, std::span<const double> values, char *first, int64_t stride) {
    const std::optional<Format> format = format_of(type);
    if (!format) {
        for (int64_t i = 0; i < std::ssize(values); i++) encode(type, values[i], first + i * stride);
        return;
    }
    with_code_type(*format, [=](auto code) {
        for (int64_t i = 0; i < std::ssize(values); i++) {
            code = static_cast<decltype(code)>(format->code_of(values[i]));
            if (type == SYLVITE_E5M2 && std::isinf(values[i])) code++; // It follows the largest value.
            std::memcpy(first + i * stride, &code, sizeof(code));
        }
    });
}

double rounded(sylvite_type type, double value) {
    if (const std::optional<Format> format = format_of(type)) return format->value_of(format->code_of(value));
    uint64_t element = 0;
    encode(type, value, &element);
    return decode(type, &element);
}

double spacing(sylvite_type type, double value) {
    const std::optional<Format> format = format_of(type);
    return format && std::isfinite(value) ? power_of_two(format->exponent_of(std::abs(value)) - format->fraction_bits)
                                          : 0;
}

double largest(sylvite_type type) {
    const std::optional<Format> format = format_of(type);
    return format ? format->value_of(format->largest_code()) : INFINITY;
}

double least(sylvite_type type) {
    return spacing(type, 0);
}

double least_normal(sylvite_type type) {
    return power_of_two(1 - format_of(type).value().bias());
}

} // namespace sylvite::oracle
