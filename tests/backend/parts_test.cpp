#include "backend/cuda/toolchain.h"
#include "backend/support/embedded.h"
#include "backend/support/system.h"

#include <catch2/catch_test_macros.hpp>

namespace sylvite::backend {
namespace {

TEST_CASE("each part of a kernel compiles alone, with nothing generated") {
    const TemporaryDirectory folder;
    const Toolchain toolchain{folder.path, find_fatbinary()};
    int parts = 0;
    for (const auto &[path, text] : embedded_files()) {
        if (!path.starts_with("tile/")) continue;
        CAPTURE(path);
        parts++;
        const std::string source = concat("#include \"", path, "\"\nextern \"C\" __global__ void f() {}\n");
        CHECK_NOTHROW(toolchain.compile("f", source, parse_architecture("100f"), {}));
        CHECK(text.find("Schedule::") == std::string::npos);
        CHECK(text.find("Algorithm::") == std::string::npos);
    }
    CHECK(parts > 0);
}

} // namespace
} // namespace sylvite::backend
