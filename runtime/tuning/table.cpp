#include "runtime/tuning/table.h"

#include "runtime/failure.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <vector>

namespace sylvite::runtime {
namespace {

constexpr std::string_view magic = "sylvite-tuning";
constexpr size_t format_version = 1, longest_line = 1000, columns = 6;

using Words = std::vector<std::string_view>;

Words words_of(std::string_view line) {
    constexpr std::string_view blanks = " \t";
    Words words;
    line = line.substr(0, line.find('#'));
    for (size_t at = line.find_first_not_of(blanks); at != std::string_view::npos;) {
        words.push_back(line.substr(at, line.find_first_of(blanks, at) - at));
        at = line.find_first_not_of(blanks, at + words.back().size());
    }
    return words;
}

template <class Number>
Number number_in(std::string_view word, const char *what) {
    Number number{};
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    require(error == std::errc() && end == word.data() + word.size() && number >= 0, what, " is \"", word,
            "\", but must be a number that is not negative");
    return number;
}

class Parser {
public:
    void take_line(std::string_view line) {
        require(line.size() <= longest_line, "the line has ", line.size(), " bytes, but the limit is ", longest_line);
        const Words words = words_of(line);
        if (words.empty()) return;
        require(!has_ended_, "only comments may follow the line `end`");
        const auto is_printable = [](std::string_view word) {
            return std::ranges::all_of(word, [](char c) { return c > ' ' && c < 0x7f; });
        };
        require(std::ranges::all_of(words, is_printable), "the line holds bytes that are not ASCII text");
        if (!has_begun_) {
            take_header(words);
        } else if (words.size() == 1 && words[0] == "end") {
            has_ended_ = true;
        } else {
            take_entry(words);
        }
    }

    TuningTable finish() {
        require(has_begun_, "it is empty, but must start with `", magic, " ", format_version, "`");
        require(has_ended_, "it was cut short: its last line must be `end`");
        return std::move(table_);
    }

private:
    void take_header(const Words &words) {
        require(words.size() == 2 && words[0] == magic, "this is no tuning table: it must start with `", magic, " ",
                format_version, "`");
        const auto version = number_in<size_t>(words[1], "the format");
        if (version != format_version)
            fail(SYLVITE_UNSUPPORTED, "the format is ", version, ", but this release reads only format ",
                 format_version);
        has_begun_ = true;
    }

    void take_entry(const Words &words) {
        require(words.size() == columns, "the line has ", words.size(), " columns, but an entry has ", columns);
        table_[{std::string(words[0]), std::string(words[1]), std::string(words[2])}] = {
            std::string(words[3]), number_in<double>(words[4], "the time"),
            number_in<double>(words[5], "the default's time")};
    }

    TuningTable table_;
    bool has_begun_ = false, has_ended_ = false;
};

void require_small(size_t bytes, const std::string &source) {
    if (bytes > largest_tuning_bytes)
        fail(SYLVITE_UNSUPPORTED, source, " has ", bytes, " bytes, but the limit is ", largest_tuning_bytes);
}

} // namespace

TuningTable parse_tuning(std::string_view text, const std::string &source) {
    require_small(text.size(), source);
    if (constexpr std::string_view byte_order_mark = "\xef\xbb\xbf"; text.starts_with(byte_order_mark))
        text.remove_prefix(byte_order_mark.size());
    Parser parser;
    size_t line = 0;
    try {
        while (!text.empty()) {
            const size_t length = std::min(text.find_first_of("\r\n"), text.size());
            line++;
            parser.take_line(text.substr(0, length));
            text.remove_prefix(std::min(length + (text.substr(length).starts_with("\r\n") ? 2 : 1), text.size()));
        }
        return parser.finish();
    } catch (const Error &error) {
        fail(error.status(), source, ":", std::max<size_t>(line, 1), ": ", error.what());
    }
}

TuningTable read_tuning(const std::string &path) {
    std::error_code error;
    const size_t bytes = std::filesystem::file_size(path, error);
    require(!error, "can't read the tuning table \"", path, "\": ", error.message());
    require_small(bytes, path);
    std::string text(bytes, '\0');
    require(std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)).good(),
            "can't read the tuning table \"", path, "\"");
    return parse_tuning(text, path);
}

std::string print_tuning(const TuningTable &table) {
    const auto time = [](double microseconds) { return concat(std::fixed, std::setprecision(2), microseconds); };
    std::vector<std::array<std::string, columns>> rows = {{"# gpu", "kernel", "problem", "variant", "us", "default's"}};
    for (const auto &[key, entry] : table)
        rows.push_back({key.gpu, key.site, key.problem, entry.variant, time(entry.microseconds),
                        time(entry.default_microseconds)});
    std::array<size_t, columns> widths{};
    for (const auto &row : rows)
        for (size_t i = 0; i < columns; i++) widths[i] = std::max(widths[i], row[i].size());

    std::string text = concat(magic, " ", format_version, "\n");
    for (const auto &row : rows)
        for (size_t i = 0; i < columns; i++)
            text += row[i] + (i + 1 < columns ? std::string(widths[i] + 2 - row[i].size(), ' ') : "\n");
    return text + "end\n";
}

} // namespace sylvite::runtime
