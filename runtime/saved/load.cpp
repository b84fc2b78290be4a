// Reads a saved kernel's file, checks it, and opens the library that it holds.
#include "runtime/failure.h"
#include "runtime/fork.h"
#include "runtime/saved/loaded_kernel.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <dlfcn.h>
#include <map>
#include <memory>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace sylvite::runtime {
namespace {

constexpr size_t largest_library_bytes = size_t{1} << 30;

std::mutex loading_mutex;
[[maybe_unused]] const bool loading_survives_fork = hold_across_fork<loading_mutex>();

std::string system_message() {
    return std::generic_category().message(errno);
}

struct SavedLibrary {
    std::string bytes;
    uint64_t checksum = 0;
};

SavedLibrary read_library(const char *path) {
    const auto refuse = [&](const auto &...cause) { require(false, "path is \"", path, "\", ", cause...); };
    struct stat status{};
    if (stat(path, &status) != 0) refuse("which can't be read: ", system_message());
    if (!S_ISREG(status.st_mode)) refuse("but must be a regular file");
    const std::unique_ptr<FILE, int (*)(FILE *)> file(std::fopen(path, "rbe"), std::fclose);
    if (!file) refuse("which can't be read: ", system_message());

    std::array<char, 80> line{};
    const std::string_view first = std::fgets(line.data(), line.size(), file.get()) != nullptr ? line.data() : "";
    if (first.starts_with("version https://git-lfs")) refuse("which is Git LFS's pointer to a file; run git lfs pull");
    if (!first.starts_with(abi::saved_kernel_magic))
        refuse("but must be a saved kernel, which starts with \"", abi::saved_kernel_magic, "\"");
    SavedLibrary library;
    int format = 0;
    size_t size = 0;
    std::istringstream heading(std::string(first.substr(abi::saved_kernel_magic.size())));
    heading.imbue(std::locale::classic());
    if (heading >> format && format > abi::saved_kernel_format)
        fail(SYLVITE_UNSUPPORTED, "path is \"", path, "\", a saved kernel of format ", format,
             ", but this release opens up to format ", abi::saved_kernel_format, "; upgrade Sylvite");
    if (!(heading >> size >> std::hex >> library.checksum) || format < 1 || size > largest_library_bytes)
        refuse("which is damaged: its first line must give a format, a size and a checksum");
    if (first.ends_with("\r\n")) refuse("which is damaged: its line ends were converted; copy it as a binary file");
    if (const size_t held = status.st_size - first.size(); held != size)
        refuse("which is damaged: it has ", held, " bytes after its first line, but should have ", size);

    library.bytes.resize(size);
    if (std::fread(library.bytes.data(), 1, size, file.get()) != size ||
        abi::checksum_of(library.bytes) != library.checksum)
        refuse("which is damaged: its checksum is wrong");
    return library;
}

/// The loader knows a library by its name, and an earlier one's descriptor may have been closed, as daemons do.
std::string unused_name_of(int descriptor) {
    for (std::string folder = "/proc/self/fd/";; folder += "./") {
        void *earlier = dlopen(concat(folder, descriptor).c_str(), RTLD_LAZY | RTLD_NOLOAD);
        if (earlier == nullptr) return concat(folder, descriptor);
        dlclose(earlier);
    }
}

/// From memory, so that the bytes that were checked are the ones that run, and the file may be built again meanwhile.
void *open_library(const char *path, std::string_view bytes) {
    // It stays open, so that other code that loads from memory never takes its name.
    const int descriptor = memfd_create("sylvite-kernel", MFD_CLOEXEC);
    const bool is_written = descriptor >= 0 && write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes);
    void *library = is_written ? dlopen(unused_name_of(descriptor).c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
    if (library != nullptr) return library;
    const std::string cause = is_written ? dlerror() : system_message();
    if (descriptor >= 0) close(descriptor);
    fail(SYLVITE_UNSUPPORTED, "path is \"", path, "\", whose code this machine can't load: ", cause);
}

const sylvite_pipeline &load_pipeline(const char *path) {
    const SavedLibrary library = read_library(path);
    const std::scoped_lock lock(loading_mutex);
    // Never destroyed, since graphs and other threads may still use the kernels at exit.
    static auto &loaded = *new std::map<uint64_t, LoadedKernel>;
    auto found = loaded.find(library.checksum);
    if (found == loaded.end())
        found = loaded.try_emplace(library.checksum, open_library(path, library.bytes), library.checksum).first;
    return found->second.pipeline();
}

} // namespace

extern "C" sylvite_status sylvite_load_kernel(const char *path, const sylvite_pipeline **pipeline) {
    return guarded(__func__, [&] {
        require(path != nullptr, "path is NULL, but is required");
        require(pipeline != nullptr, "pipeline is NULL, but is required");
        *pipeline = &load_pipeline(path);
    });
}

} // namespace sylvite::runtime
