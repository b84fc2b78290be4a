#include "compiler/saved_kernel.h"

#include "abi/saved_kernel.h"
#include "abi/text.h"
#include "backend/support/system.h"

#include <iomanip>

namespace sylvite::backend {

std::string link_saved_kernel(const std::string &name, const Linking &linking) {
    const TemporaryDirectory folder;
    const std::filesystem::path exports = folder.path / "exports.map", library = folder.path / "kernel.so";
    write_file(exports,
               concat("{ global: ", abi::saved_runtime_symbol, "; ", abi::saved_pipeline_symbol, "; local: *; };\n"));
    // With a C++ library of its own, it runs where the system's is older than the compiler's.
    run_program({linking.compiler, "-shared", "-s", "-static-libstdc++", "-static-libgcc", "-pthread", "-o", library,
                 "-Xlinker", concat("--version-script=", exports.string()),
                 "-Wl,-Bsymbolic,--gc-sections,--no-undefined",
                 concat("-Wl,--undefined=", abi::saved_runtime_symbol, ",--undefined=", name, "_pipeline"),
                 concat("-Wl,--defsym=", abi::saved_pipeline_symbol, "=", name, "_pipeline"),
                 std::filesystem::absolute(linking.archive), std::filesystem::absolute(linking.runtime), "-ldl"});
    const std::string bytes = read_file(library).value_or("");
    return concat(abi::saved_kernel_magic, " ", abi::saved_kernel_format, " ", bytes.size(), " ", std::hex,
                  std::setfill('0'), std::setw(16), abi::checksum_of(bytes), "\n") +
           bytes;
}

} // namespace sylvite::backend
