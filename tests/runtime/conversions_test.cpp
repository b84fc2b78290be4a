#include "conversions.h"
#include "tests/runtime/support.h"

#include <cuda_fp8.h>

#include <bit>

namespace sylvite::oracle {
namespace {

TEST_ON_BOTH(conversions_match, "FP8 conversions match the toolkit's for every 8-bit and 16-bit input") {
    std::vector<uint32_t> bits;
    std::mt19937 random(1);
    for (uint32_t low = 0; low < 65536; low++)
        bits.push_back((0x30000000 + random() % 0x20000000 + (random() << 31 & 0xffffffff)) >> 16 << 16 | low);
    for (const float value : {448.0F, 464.0F, 465.0F, 1000.0F, -1000.0F, INFINITY, 61440.0F})
        bits.push_back(std::bit_cast<uint32_t>(value));
    bits.insert(bits.end(), {0x7fffffff, 0x7f800001});
    const int64_t count = std::ssize(bits);

    Values decoded, from_bf16, from_f16, from_f32, narrowed;
    for (const __nv_fp8_interpretation_t format : {__NV_E4M3, __NV_E5M2}) {
        for (const uint32_t word : bits) {
            const auto half = static_cast<uint16_t>(word);
            const uint16_t widened = __nv_cvt_fp8_to_halfraw(word & 0xff, format).x;
            decoded.push_back(decode(SYLVITE_F16, &widened));
            from_bf16.push_back(__nv_cvt_bfloat16raw_to_fp8({half}, __NV_SATFINITE, format));
            from_f16.push_back(__nv_cvt_halfraw_to_fp8({half}, __NV_SATFINITE, format));
            from_f32.push_back(__nv_cvt_float_to_fp8(std::bit_cast<float>(word), __NV_SATFINITE, format));
            if (format == __NV_E4M3) narrowed.push_back(decode(SYLVITE_F32, &word));
        }
    }
    CHECK(Values(from_f32.begin() + 65536, from_f32.begin() + 65542) == Values{0x7e, 0x7e, 0x7e, 0x7e, 0xfe, 0x7e});

    Array input(SYLVITE_U32, {count}, memory);
    input.fill([&](int64_t i) { return bits[i]; });
    for (const std::string &variant : variants_for(conversions_pipeline(), memory)) {
        CAPTURE(variant);
        Array floats(SYLVITE_F32, {2, count}, memory), halves = constant(SYLVITE_BF16, {count}, memory, 0);
        std::array codes = {Array(SYLVITE_U8, {2, count}, memory), Array(SYLVITE_U8, {2, count}, memory),
                            Array(SYLVITE_U8, {2, count}, memory)};
        const Options options = forcing(variant);
        check(conversions(&input.tensor(), &floats.tensor(), &codes[0].tensor(), &codes[1].tensor(), &codes[2].tensor(),
                          &halves.tensor(), &options));
        CHECK_THAT(floats.mismatch(decoded) + codes[0].mismatch(from_bf16) + codes[1].mismatch(from_f16) +
                       codes[2].mismatch(from_f32) + halves.mismatch(narrowed),
                   Catch::Matchers::Equals(""));
    }
}

} // namespace
} // namespace sylvite::oracle
