#include "abi/text.h"
#include "tools/common/shapes.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace sylvite::tools {
namespace {

using Catch::Matchers::ContainsSubstring;
using Cases = std::vector<std::pair<std::string, std::string>>;

std::string read(const std::string &content) {
    std::vector<std::string> shapes;
    for (const Shape &shape : parse_shape_list(content, "list"))
        shapes.push_back(shape.group.empty() ? shape.text() : concat(shape.group, ":", shape.text()));
    return join(shapes, " ");
}

void check_read(const Cases &cases) {
    for (const auto &[content, shapes] : cases) {
        CAPTURE(content);
        CHECK(read(content) == shapes);
    }
}

void check_refused(const Cases &cases) {
    for (const auto &[content, message] : cases) {
        CAPTURE(content);
        CHECK_THROWS_WITH(read(content), ContainsSubstring(message));
    }
}

std::string utf16(std::u16string_view text, bool is_big_endian = false) {
    std::string bytes;
    for (const char16_t unit : text) {
        const auto high = static_cast<char>(unit >> 8), low = static_cast<char>(unit);
        bytes += is_big_endian ? std::string{high, low} : std::string{low, high};
    }
    return bytes;
}

TEST_CASE("a shape list reads the same however it was saved") {
    const std::u16string wide = u"\ufeffGr\u00f6\u00dfen \U0001f680\r\nm\tn\tk\r\n16\t4096\t512\r\n7\t300\r\n";
    const std::vector<std::string> contents = {
        "16x4096x512\n7x300",
        "\xef\xbb\xbfM;N;K\r\n\r\n16;4096;512\r\n7;300;\r\n",
        "My shapes\nk\tm\tn\n512\t16\t4096\n\t7\t300\n",
        "# a note\r16 X 4096 X 512\r7, 300",
        "\"m\",\"n\",\"k\"\n\"16\",\"4096.0\",\"512\"\n7,300,\n,,\n",
        "16\u00d74096\u00d7512\n7\u00a0300\n\x1a",
        "# Gr\xf6\xdf in Latin-1\n16 \xd7 4096 \xd7 512\n7 \xd7 300",
        "16x4096x512\n\xef\xbb\xbf 7x300\t# two files, joined",
        "\"# a note, quoted\"\n\"16,4096,512\"\n####\n007x300",
        ",16,4096,512\n,7,300,",
        "| m | n | k |\n|---|--:|---|\n| 16 | 4096 | 512 |\n| 7 | 300 | |",
        "M x N x K\n16 x 4096 x 512\n7 x 300",
        "Llama 3 8B on 2 GPUs\nMixtral 8x7B\n26 December 2026\nm n k\n16 4096 512\n7 300",
        utf16(wide),
        utf16(wide, true),
        utf16(u"\ufeff16\u00d74096\u00d7512\n7x300") + "\n"};
    for (const std::string &content : contents) check_read({{content, "16x4096x512 7x300"}});
    check_read({{"group,m,n\n\u05d0\u05d1,7,300", "\u05d0\u05d1:7x300"},
                {"Decode,16x32x64\nrows 7 300", "decode:16x32x64 rows:7x300"},
                {"group,m,n,k\n\"layer #1\",16,32,64 # a note", "layer #1:16x32x64"}});
}

TEST_CASE("a shape list that is no sound text is refused") {
    check_refused({{"\n", "list holds no shapes"},
                   {utf16(u"16x32x64\n"), "list holds NUL bytes"},
                   {utf16(u"\ufeff16x32x40") + "9", "list: it is UTF-16, but is damaged or cut short after 18 bytes"},
                   {"1x2\n" + std::string(1001, '1'), "list:2: it has 1001 bytes"}});
}

TEST_CASE("a missing size does not turn a product into rows") {
    check_refused({{"16,,4096", "list:1: n is \"\", but must be a size; for rows and columns write 16x4096"},
                   {"1x2\n16\t\t4096", "list:2: n is \"\""},
                   {",4096,4096", "list:1: m is \"\""},
                   {"16;32;64\n;32;64", "list:2: m is \"\""},
                   {"decode,,32,64", "list:1: m is \"\""},
                   {"1,2,3\nabout 16,32,64", "list:2: m is \"about 16\""},
                   {"NaN,32,64", "list:1: m is \"nan\""},
                   {"m,n,k\n16,,4096", "list:2: n is \"\""},
                   {"m,n,k\n1,2,#DIV/0!", "list:2: k is \"#div/0!\""},
                   {"m;n;k\n1;2;#WERT!", "list:2: k is \"#wert!\""},
                   {"16,32,#####", "list:1: k is \"#####\""},
                   {"1,2,3\n###,32,64", "list:2: m is \"###\""},
                   {"group,m,n,k\n16,32,64", "list:2: \"16,32,64\" has 3 cells, but the header has 4"},
                   {"layer name m n k count\nup 16 32 64 2", "has 5 cells, but the header has 6"},
                   {"m,n,name,k\n16,32,layer #1,64", "a # or a quote hides the rest"},
                   {"m,n,name,k\n16,32,5\" wide,64", "a # or a quote hides the rest"}});
    check_read({{"16\t\t32\t\t64", "16x32x64"}, {"|7|300|", "7x300"}, {"a,1,2,3\n,7,300", "a:1x2x3 7x300"}});
}

TEST_CASE("a thousands separator does not part a size") {
    check_refused({{"1,024,4096", "list:1: \"1,024\" could be one size or two"},
                   {"16 4 096", "\"4 096\" could be one size or two"},
                   {"16x4\u00a0096", "\"4 096\" could be one size or two"},
                   {"\"4,096\"", "\"4,096\" could be one size or two"},
                   {"m,n,k\n1,024,4096", "list:2: \"1,024\" could be one size or two"},
                   {"m,n,k,note\n16,32,4,096", "list:2: \"4,096\" could be one size or two"},
                   {"16x16 384", "\"16x16 384\" has both an x and a blank"},
                   {"m,n,k\n1,4.096,3", "list:2: n is \"4.096\""},
                   {"m;n;k\n1;4,000;3", "list:2: n is \"4,000\""}});
    check_read({{"1,128,4096", "1x128x4096"}, {"1x024x064", "1x24x64"}, {"m;n;k;ms\n1;2;3;1,024", "1x2x3"}});
}

TEST_CASE("a header's K is never dropped") {
    check_read({{"M,N,K (inner)\n16,32,64", "16x32x64"},
                {"K [inner size];M (rows);N (columns)\n64;16;32", "16x32x64"},
                {"K (inner size)  M  N\n64 16 32", "16x32x64"},
                {"KxMxN\n64x16x32", "16x32x64"},
                {"k (padded),m,n,k\n128,16,32,100", "16x32x100"},
                {",m,n,count\n0,16,32,5", "16x32"},
                {"m,n,top k,k\n16,32,8,", "16x32"}});
    check_refused({{"m,n,K_dim\n16,32,64", "list:2: the column \"k_dim\" holds 64, and may be K"},
                   {"inner,m,n\n64,16,32", "the column \"inner\" holds 64"},
                   {"m,n,K (x1024)\n16,32,4", "the column \"k (x1024)\" holds 4"},
                   {"m,n,K (bytes)\n16,32,64", "the column \"k (bytes)\" holds 64"},
                   {"m,n,\n16,32,64", "the column \"\" holds 64"},
                   {"m,n,k,k\n16,32,64,128", "two columns are named k, and hold \"64\" and \"128\""},
                   {"m,n\n16,32,64", "list:2: \"16,32,64\" has 3 cells, but the header has 2"}});
}

TEST_CASE("each header rules the lines below it") {
    check_read({{"m,n,k\n1,2,3\n\nk,n,m\n6,5,4\ngroup;n;m\nrows;8;7", "1x2x3 4x5x6 rows:7x8"},
                {"group,m,n,k\na,1,2,3\n4x5x6", "a:1x2x3 4x5x6"},
                {"# m n k\n1 2 3\n# m and n are sizes\n4 5 6", "1x2x3 4x5x6"},
                {"# k,m,n\nm,n,k\n1,2,3", "1x2x3"}});
    check_refused({{"k,m,n\n1x2x3", "list:2: \"1x2x3\" could be MxNxK, or follow the header \"k, m, n\""},
                   {"# k m n\n1 2 3", "list:2: \"1 2 3\" could be 1x2x3, or follow the header \"k, m, n\""},
                   {"#,m,n\n1,16,32", "in the comment above"}});
}

TEST_CASE("shapes above a header are kept") {
    check_read({{"1x2x3\nk,m,n\n6,4,5", "1x2x3 4x5x6"},
                {"Title\n1,2,3\n7,8\nm,n,k\n4,5,6", "1x2x3 7x8 4x5x6"},
                {"1,2,3\ngroup,m,n,k\na,4,5,6", "1x2x3 a:4x5x6"}});
    check_refused(
        {{"3,1,2\nk,m,n\n6,4,5", "list:1: \"3,1,2\" need not be 3x1x2. It stands above the header \"k, m, n\""},
         {"16,,4096\nm,n,k\n4,5,6", "list:1: n is \"\""},
         {"16x4o96x64\nm,n,k\n4,5,6", "list:1: n is \"4o96\""},
         {"Llama 3 8\nm,n,k\n4,5,6", "start it with # if it is a title"}});
}

TEST_CASE("a spreadsheet's total is no shape") {
    check_refused({{"group,m,n,k\na,1,2,3\nb,4,5,6\nTotal,5,7,9", "list:4: 5x7x9 is the total of the lines above"}});
    check_read({{"a 1x2\nb 4x5\nsum 8x8", "a:1x2 b:4x5 sum:8x8"}});
}

TEST_CASE("a shape on the command line follows the same rules") {
    CHECK(parse_shape("16,32,64").text() == "16x32x64");
    CHECK(parse_shape("7 x 300").text() == "7x300");
    CHECK_THROWS_WITH(parse_shape("16,,4096"), ContainsSubstring("the shape \"16,,4096\": n is \"\""));
    CHECK_THROWS_WITH(parse_shape("1,024,4096"), ContainsSubstring("\"1,024\" could be one size or two"));
    CHECK_THROWS_WITH(parse_shape("16x32#64"), ContainsSubstring("only a list may have comments"));
    CHECK_THROWS_WITH(parse_shape("16 32" + std::string(1000, ' ') + "64"), ContainsSubstring("the limit is 1000"));
}

} // namespace
} // namespace sylvite::tools
