#include "tools/tune/table_file.h"

#include "abi/text.h"

#include <fcntl.h>
#include <sys/file.h>
#include <system_error>
#include <unistd.h>

namespace sylvite::tune {
namespace {

namespace fs = std::filesystem;

void check_call(bool succeeded, const fs::path &table) {
    if (!succeeded) throw std::system_error(errno, std::generic_category(), concat("can't write the table ", table));
}

struct Descriptor {
    const int number;

    explicit Descriptor(int opened) : number(opened) {}
    Descriptor(const Descriptor &) = delete;
    Descriptor &operator=(const Descriptor &) = delete;
    ~Descriptor() {
        if (number >= 0) close(number);
    }
};

void replace_file(const fs::path &path, std::string_view text) {
    const fs::path draft = concat(path.string(), ".", getpid(), ".tmp");
    try {
        const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0666));
        check_call(file.number >= 0, path);
        if (fs::exists(path)) fs::permissions(draft, fs::status(path).permissions());
        while (!text.empty()) {
            const ssize_t written = write(file.number, text.data(), text.size());
            check_call(written > 0, path);
            text.remove_prefix(written);
        }
        check_call(fsync(file.number) == 0 && rename(draft.c_str(), path.c_str()) == 0, path);
    } catch (...) {
        unlink(draft.c_str());
        throw;
    }
}

} // namespace

runtime::TuningTable read_existing(const fs::path &path) {
    if (!fs::exists(path) || (fs::is_regular_file(path) && fs::file_size(path) == 0)) return {};
    return runtime::read_tuning(path);
}

void merge_into(const fs::path &given, const runtime::TuningTable &entries) {
    // The folder is locked, since the file is replaced. Some network file systems have no locks, which is no error.
    const fs::path path = fs::weakly_canonical(fs::absolute(given));
    const Descriptor folder(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY));
    check_call(folder.number >= 0, given);
    flock(folder.number, LOCK_EX);

    runtime::TuningTable table = entries;
    table.merge(read_existing(path));
    const std::string text = runtime::print_tuning(table);
    if (text.size() > runtime::largest_tuning_bytes)
        throw std::length_error(concat("the table ", given, " would have ", text.size(), " bytes, but the limit is ",
                                       runtime::largest_tuning_bytes));
    replace_file(path, text);
}

} // namespace sylvite::tune
