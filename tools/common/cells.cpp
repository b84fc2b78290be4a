#include "tools/common/cells.h"

#include "abi/text.h"

#include <algorithm>
#include <iconv.h>
#include <regex>

namespace sylvite::tools {
namespace {

constexpr size_t longest_line = 1000;

std::string trimmed(const std::string &text) {
    const size_t first = text.find_first_not_of(" \t\"'");
    return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t\"'") + 1 - first);
}

/// What a spreadsheet writes for a value that it can't show, such as #N/A, starts no comment: the value would vanish.
bool starts_spreadsheet_error(const std::string &before, const std::string &rest) {
    static const std::regex english(R"(^#(n/a|div/0!|name\?|null!|num!|ref!|value!))");
    static const std::regex any_language(R"(^#(#+|nv|n/d|[^\s,;|]+[!?])([\t,;|]|$))");
    if (std::regex_search(rest, english)) return true;
    std::smatch found;
    if (!std::regex_search(rest, found, any_language)) return false;
    if (before.empty()) return found[2].length() > 0 && rest.find_first_of("0123456789") != std::string::npos;
    return std::string_view("\t,;|").find(before.back()) != std::string_view::npos;
}

size_t start_of_comment(const std::string &text) {
    for (size_t at = text.find('#'); at != std::string::npos; at = text.find('#', text.find_first_not_of('#', at))) {
        const std::string before = text.substr(0, at), rest = text.substr(at);
        const bool in_quotes = std::ranges::count(before, '"') % 2 == 1 && rest.find('"') != std::string::npos;
        // A spreadsheet puts quotes around a whole comment that has a comma.
        const bool is_in_cell = in_quotes && before != "\"";
        if (!is_in_cell && !starts_spreadsheet_error(before, rest)) return at;
    }
    return text.size();
}

Cells split_outside_quotes(const std::string &text, char separator) {
    Cells cells(1);
    bool in_quotes = false;
    for (const char c : text) {
        in_quotes ^= c == '"';
        if (c == separator && !in_quotes) {
            cells.emplace_back();
        } else {
            cells.back() += c;
        }
    }
    std::ranges::transform(cells, cells.begin(), trimmed);
    return cells;
}

void split_at_blanks(const std::string &text, Line &line) {
    static const std::regex x_in_sizes(R"((\d)\s*x\s*(?=\d))");
    static const std::regex x_in_names(R"(\b([mnk])\s*x\s*([mnk])(?:\s*x\s*([mnk]))?\b)");
    static const std::regex blank_before_note(R"(\b([a-z]+)\s+(?=[(\[][^)\]]*[)\]]))");
    static const std::regex word(R"((?:[(\[][^)\]]*[)\]]|\S)+)"); // "k (inner size)" is one cell.
    const std::string parted = std::regex_replace(std::regex_replace(text, x_in_sizes, "$1 "), x_in_names, "$1 $2 $3");
    line.separator = parted == text ? ' ' : 'x';
    const std::string words = std::regex_replace(parted, blank_before_note, "$1");
    line.cells.assign(std::sregex_token_iterator(words.begin(), words.end(), word), {});
    std::ranges::transform(line.cells, line.cells.begin(), trimmed);
}

} // namespace

bool Line::is_empty() const {
    const auto is_blank = [](const std::string &cell) {
        return cell.empty() || (cell.size() >= 3 && cell.find_first_not_of("-=:+") == std::string::npos);
    };
    return std::ranges::all_of(cells, is_blank);
}

std::string decoded(std::string bytes) {
    if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return bytes;
    return in_utf8(std::move(bytes), "UTF-16");
}

std::string in_utf8(std::string bytes, const char *encoding) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<intptr_t>(converter) == -1)
        throw std::invalid_argument(concat("it is ", encoding, ", which this system can't decode; save it as UTF-8"));
    std::string text(2 * bytes.size(), '\0');
    char *from = bytes.data(), *to = text.data();
    size_t unread = bytes.size(), room = text.size();
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
    const size_t read = bytes.size() - unread;
    if (bytes.find_first_not_of("\r\n\x1a", read) != std::string::npos)
        throw std::invalid_argument(concat("it is ", encoding, ", but is damaged or cut short after ", read, " bytes"));
    text.resize(text.size() - room);
    return text;
}

std::vector<std::string> lines_of(const std::string &text) {
    std::vector<std::string> lines;
    for (size_t start = 0; start < text.size();) {
        const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
        lines.push_back(text.substr(start, end - start));
        start = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
    }
    return lines;
}

std::string plainly_spelled(std::string text) {
    static const std::regex marks("\xef\xbb\xbf|\x1a"), no_break_space("\xc2\xa0");
    static const std::regex times_sign("\xc3\x97|\xd7(?=[ 0-9A-Za-z])"); // In UTF-8, and in Latin-1.
    if (std::ranges::any_of(text, [](char c) { return c < ' ' || c > '~'; })) {
        text = std::regex_replace(text, marks, "");
        text = std::regex_replace(text, no_break_space, " ");
        text = std::regex_replace(text, times_sign, "x");
    }
    std::ranges::transform(text, text.begin(), [](char c) { return std::tolower(c, std::locale::classic()); });
    return text;
}

Line split_line(const std::string &text) {
    Line line;
    line.text = plainly_spelled(text);
    if (line.text.size() > longest_line)
        throw std::invalid_argument(concat("it has ", line.text.size(), " bytes, but the limit is ", longest_line));
    const std::string content = line.text.substr(0, start_of_comment(line.text));
    line.comment = line.text.substr(content.size());
    for (const char separator : {'\t', ';', '|', ','}) {
        line.cells = split_outside_quotes(content, separator);
        line.separator = separator;
        if (line.cells.size() > 1) return line;
    }
    split_at_blanks(trimmed(content), line);
    return line;
}

} // namespace sylvite::tools
