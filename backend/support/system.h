// Files and child processes.
#pragma once
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace sylvite::backend {

std::optional<std::string> read_file(const std::filesystem::path &path);

/// Atomic, and leaves a file alone if it already has this content.
void write_file(const std::filesystem::path &path, const std::string &content);

/// A new folder, which is removed with all that it holds.
struct TemporaryDirectory {
    std::filesystem::path path;

    TemporaryDirectory();
    TemporaryDirectory(const TemporaryDirectory &) = delete;
    TemporaryDirectory &operator=(const TemporaryDirectory &) = delete;
    ~TemporaryDirectory();
};

/// The file of the shared library that defines this function.
std::filesystem::path library_holding(const void *function);

/// Runs a program, with no shell. Throws if it fails.
void run_program(const std::vector<std::string> &arguments);

} // namespace sylvite::backend
