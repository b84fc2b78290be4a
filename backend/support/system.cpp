#include "backend/support/system.h"

#include "abi/text.h"

#include <dlfcn.h>
#include <fstream>
#include <spawn.h>
#include <stdexcept>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace sylvite::backend {
namespace {

/// Not a BuildError, which would be blamed on the variant at hand, and might only leave that one out.
template <class... Parts>
void require_of_system(bool holds, const Parts &...otherwise) {
    if (!holds) throw std::runtime_error(concat(otherwise...));
}

} // namespace

std::optional<std::string> read_file(const std::filesystem::path &path) {
    const std::ifstream file(path, std::ios::binary);
    if (!file) return std::nullopt;
    std::ostringstream content;
    content << file.rdbuf();
    return content.str();
}

void write_file(const std::filesystem::path &path, const std::string &content) {
    if (read_file(path) == content) return;
    std::filesystem::create_directories(path.parent_path());
    const std::filesystem::path draft = concat(path.string(), ".", gettid(), ".tmp");
    std::ofstream file(draft, std::ios::binary);
    file << content;
    file.close();
    require_of_system(file.good(), "can't write ", draft);
    std::filesystem::rename(draft, path);
}

TemporaryDirectory::TemporaryDirectory() {
    std::string name = std::filesystem::temp_directory_path() / "sylvite-XXXXXX";
    require_of_system(mkdtemp(name.data()) != nullptr, "can't make the folder ", name);
    path = name;
}

TemporaryDirectory::~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
}

std::filesystem::path library_holding(const void *function) {
    Dl_info info{};
    return dladdr(function, &info) != 0 ? std::filesystem::weakly_canonical(info.dli_fname) : "";
}

void run_program(const std::vector<std::string> &arguments) {
    std::vector<std::string> copies = arguments;
    std::vector<char *> argv;
    argv.reserve(copies.size() + 1);
    for (std::string &argument : copies) argv.push_back(argument.data());
    argv.push_back(nullptr);
    pid_t child = 0;
    const int error = posix_spawnp(&child, argv[0], nullptr, nullptr, argv.data(), environ);
    require_of_system(error == 0, "can't run ", arguments[0], ": ", std::generic_category().message(error));
    int status = 0;
    require_of_system(waitpid(child, &status, 0) == child && status == 0,
                      "this command failed: ", join(arguments, " "));
}

} // namespace sylvite::backend
