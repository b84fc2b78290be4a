// Compiled kernels, kept outside any build tree under the hash of all that they were compiled from.
#pragma once
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace sylvite::backend {

struct CompiledKernel {
    std::string log, ptx, cubin, fat_binary;
};

/// Any number of builds may share one at once. An entry holds its whole key and a checksum, so neither a collision
/// nor a damaged file can give a wrong kernel.
class KernelCache {
public:
    static constexpr std::uintmax_t most_bytes = std::uintmax_t{2} << 30;

    /// $SYLVITE_CACHE_DIR, or else the user's cache folder. If that can't be written, it says so and takes `otherwise`.
    static KernelCache open(const std::filesystem::path &otherwise);

    [[nodiscard]] std::optional<CompiledKernel> find(const std::string &key) const;
    void store(const std::string &key, const CompiledKernel &kernel) const;
    /// An entry may be any list of texts, such as the files of a whole library.
    [[nodiscard]] std::optional<std::vector<std::string>> find_parts(const std::string &key) const;
    void store_parts(const std::string &key, const std::vector<std::string> &parts) const;
    /// Removes the entries that were used longest ago, until the rest fit.
    void trim(std::uintmax_t bytes = most_bytes) const;

    std::filesystem::path directory;
};

} // namespace sylvite::backend
