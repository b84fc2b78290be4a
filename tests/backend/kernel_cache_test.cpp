#include "backend/cuda/kernel_cache.h"
#include "backend/cuda/toolchain.h"
#include "backend/support/system.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_predicate.hpp>

#include <cstdlib>

namespace sylvite::backend {
namespace {

namespace fs = std::filesystem;

auto entries_in(const fs::path &folder) {
    return std::distance(fs::directory_iterator(folder), {});
}

TEST_CASE("a kernel is compiled again only if its source, options or architecture change") {
    const TemporaryDirectory folder;
    setenv("SYLVITE_CACHE_DIR", (folder.path / "cache").c_str(), 1);
    const auto compile = [&](const char *build, int value, int sm, bool may_fuse) {
        const Toolchain toolchain{folder.path / build, find_fatbinary()};
        const std::string source = concat("extern \"C\" __global__ void f(int *out) { *out = ", value, "; }");
        return toolchain.compile("f", source, {sm, 0}, {.may_fuse = may_fuse});
    };
    const std::string first = compile("one", 1, 80, true);
    CHECK(compile("another", 1, 80, true) == first);
    CHECK(entries_in(folder.path / "cache") == 1);
    CHECK(compile("one", 2, 80, true) != first);
    CHECK(compile("one", 1, 89, true) != first);
    compile("one", 1, 80, false);
    CHECK(entries_in(folder.path / "cache") == 4);

    write_file(folder.path / "file", "");
    setenv("SYLVITE_CACHE_DIR", (folder.path / "file/cache").c_str(), 1);
    CHECK(compile("unwritable", 1, 80, true) == first);
    unsetenv("SYLVITE_CACHE_DIR");
}

TEST_CASE("a tool that can't be run is not blamed on the schedule") {
    const auto is_of_system = [](const std::runtime_error &error) {
        return dynamic_cast<const BuildError *>(&error) == nullptr;
    };
    for (const char *program : {"/no/such/fatbinary", "false"})
        CHECK_THROWS_MATCHES(run_program({program}), std::runtime_error,
                             Catch::Matchers::Predicate<std::runtime_error>(is_of_system));
}

TEST_CASE("the kernel cache drops what was used longest ago, and no other file") {
    const TemporaryDirectory folder;
    const KernelCache cache{folder.path};
    const CompiledKernel kernel{"12 log", "", std::string("\0\n cubin", 8), std::string(1000, 'x')};
    for (const char *key : {"a", "b", "c"}) cache.store(key, kernel);
    write_file(folder.path / "notes.txt", std::string(5000, 'x'));
    for (const fs::directory_entry &entry : fs::directory_iterator(folder.path))
        fs::last_write_time(entry, entry.last_write_time() - std::chrono::hours(1));

    const CompiledKernel found = cache.find("a").value_or(CompiledKernel{});
    CHECK((found.log == kernel.log && found.cubin == kernel.cubin && found.fat_binary == kernel.fat_binary));
    cache.trim(1500);
    CHECK((cache.find("a") && !cache.find("b") && !cache.find("c")));
    CHECK(entries_in(folder.path) == 2);
}

} // namespace
} // namespace sylvite::backend
