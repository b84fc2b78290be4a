// A short fuzzing of what reads users' files. Each input must be read, or refused with a message.
#include "runtime/tuning/table.h"
#include "tools/common/shapes.h"

#include <sylvite/runtime.hpp>

#include <catch2/catch_test_macros.hpp>

#include <array>
#include <random>

namespace sylvite {
namespace {

std::string mutated(std::string text, std::mt19937 &random) {
    constexpr std::array words = {"\n",
                                  "\r",
                                  "\t",
                                  ",",
                                  ";",
                                  "\"",
                                  "#",
                                  "x",
                                  "-",
                                  "m,n",
                                  "end",
                                  "nan",
                                  "1e999",
                                  "\xff\xfe",
                                  "\xef\xbb\xbf",
                                  "99999999999999999999"};
    for (unsigned edits = 1 + random() % 4; edits > 0; edits--) {
        const size_t at = random() % (text.size() + 1), length = random() % 8;
        switch (random() % 4) {
        case 0: text.erase(at, length); break;
        case 1: text.replace(at, 1, 1, static_cast<char>(random())); break;
        case 2: text.insert(at, text.substr(random() % (text.size() + 1), length * length)); break;
        default: text.insert(at, words.at(random() % words.size())); break;
        }
    }
    return text;
}

/// Some inputs must fall on each side, or the mutations test little.
template <class Refusal, class Read>
void fuzz(const std::string &sound, int inputs, const Read &read) {
    std::mt19937 random(1);
    int refused = 0;
    for (int i = 0; i < inputs; i++) {
        try {
            read(mutated(sound, random));
        } catch (const Refusal &refusal) {
            refused++;
            REQUIRE(std::string_view(refusal.what()).starts_with("the file"));
        }
    }
    CHECK((refused > inputs / 50 && refused < inputs - inputs / 50));
}

TEST_CASE("a damaged table is refused, or can be written back") {
    const runtime::TuningTable sound = {{{"sm_90x132", "matmul.out", "16x64x64"}, {"sm_90a.64x64x64_s12/w32", 2.5, 3}},
                                        {{"sm_80x108", "softmax.out", "16x64"}, {"sm_80.block_v4/32x1", 1, 1}}};
    fuzz<Error>(runtime::print_tuning(sound), 3000, [](const std::string &text) {
        const runtime::TuningTable table = runtime::parse_tuning(text, "the file");
        REQUIRE(runtime::parse_tuning(runtime::print_tuning(table), "its copy").size() == table.size());
    });
}

TEST_CASE("a damaged shape list is refused, or gives sound shapes") {
    for (const char *sound :
         {"Title\n2x3\ngroup,M,N,K (inner)\r\nwide,16,4096,\"64\"\nrows,8,9,\n", "# m n k\n16x32x64 # one\n\n7 9\n"}) {
        fuzz<std::invalid_argument>(sound, 1000, [](const std::string &text) {
            for (const tools::Shape &shape : tools::parse_shape_list(text, "the file"))
                REQUIRE((shape.m > 0 && shape.n > 0 && shape.k >= 0));
        });
    }
}

} // namespace
} // namespace sylvite
