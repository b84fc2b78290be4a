#include "backend/cuda/kernel_cache.h"

#include "abi/text.h"
#include "backend/support/system.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <unistd.h>

namespace sylvite::backend {
namespace {

namespace fs = std::filesystem;

constexpr const char *extension = ".kernel";

std::string hash_of(std::string_view bytes) {
    return concat(std::hex, std::hash<std::string_view>()(bytes));
}

fs::path wanted_directory() {
    for (const auto &[variable, below] :
         {std::pair("SYLVITE_CACHE_DIR", ""), {"XDG_CACHE_HOME", "sylvite"}, {"HOME", ".cache/sylvite"}})
        if (const char *value = std::getenv(variable); value != nullptr && *value != 0) return fs::path(value) / below;
    return {};
}

} // namespace

KernelCache KernelCache::open(const fs::path &otherwise) {
    const fs::path wanted = wanted_directory();
    std::error_code failure;
    fs::create_directories(wanted, failure);
    if (!failure && access(wanted.c_str(), W_OK) == 0) return {wanted};
    static std::once_flag warned;
    std::call_once(warned, [&] {
        std::cerr << "note: the kernel cache " << wanted << " can't be written, so " << otherwise
                  << " is used; set SYLVITE_CACHE_DIR\n";
    });
    return {otherwise};
}

// An entry is its checksum on one line, then the key, then each part after its size.

std::optional<std::vector<std::string>> KernelCache::find_parts(const std::string &key) const {
    const fs::path path = directory / (hash_of(key) + extension);
    const std::string entry = read_file(path).value_or("");
    const std::string_view body = std::string_view(entry).substr(entry.find('\n') + 1);
    if (!entry.starts_with(hash_of(body) + "\n") || !body.starts_with(key + '\0')) return std::nullopt;

    std::istringstream rest(std::string(body.substr(key.size() + 1)));
    std::vector<std::string> parts;
    for (std::streamsize size = 0; rest >> size;) rest.ignore().read(parts.emplace_back(size, '\0').data(), size);
    std::error_code ignored; // Another build may be trimming.
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return parts;
}

void KernelCache::store_parts(const std::string &key, const std::vector<std::string> &parts) const {
    std::string body = key + '\0';
    for (const std::string &part : parts) body += concat(part.size(), '\n') + part;
    write_file(directory / (hash_of(key) + extension), hash_of(body) + "\n" + body);
}

std::optional<CompiledKernel> KernelCache::find(const std::string &key) const {
    const std::optional<std::vector<std::string>> parts = find_parts(key);
    if (!parts) return std::nullopt;
    return CompiledKernel{parts->at(0), parts->at(1), parts->at(2), parts->at(3)};
}

void KernelCache::store(const std::string &key, const CompiledKernel &kernel) const {
    store_parts(key, {kernel.log, kernel.ptx, kernel.cubin, kernel.fat_binary});
}

void KernelCache::trim(std::uintmax_t bytes) const {
    std::vector<std::pair<fs::file_time_type, fs::path>> entries;
    std::error_code failure;
    for (const fs::directory_entry &entry : fs::directory_iterator(directory, failure))
        if (entry.path().extension() == extension) entries.emplace_back(entry.last_write_time(failure), entry.path());
    std::ranges::sort(entries, std::greater());
    std::uintmax_t total = 0;
    for (const auto &[time, path] : entries) {
        const std::uintmax_t size = fs::file_size(path, failure);
        total += failure ? 0 : size;
        if (total > bytes) fs::remove(path, failure);
    }
}

} // namespace sylvite::backend
