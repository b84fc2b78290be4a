#include "tools/common/shape_lines.h"

#include "abi/text.h"
#include "tools/common/arguments.h"

#include <algorithm>
#include <regex>

namespace sylvite::tools {
namespace {

constexpr int64_t largest_size = 1 << 30;
constexpr size_t absent = std::string::npos;

template <class... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
    throw std::invalid_argument(concat(parts...));
}

std::optional<long> whole_number(const std::string &cell) {
    static const std::regex zero_fraction(R"([.,]0{1,2}$)"); // Three digits might be thousands.
    const std::optional<long> plain = parse_integer(cell);
    return plain ? plain : parse_integer(std::regex_replace(cell, zero_fraction, ""));
}

bool is_whole_number(const std::string &cell) {
    return whole_number(cell).has_value();
}

bool starts_with_digit(const std::string &cell) {
    return std::isdigit(cell[0], std::locale::classic());
}

int64_t parse_size(const char *name, const std::string &cell) {
    const std::optional<long> size = whole_number(cell);
    if (!size || *size < 1 || *size > largest_size)
        refuse(name, " is \"", cell, "\", but must be a whole number from 1 to ", largest_size, ", in plain digits");
    return *size;
}

/// "1,024" and "4 096" fall into two cells. Only a leading 0 can give that away.
void require_no_thousands(const Line &line, size_t column) {
    static const std::regex thousands(R"([1-9]\d{0,2})"), units(R"(0\d\d)");
    if (column + 1 >= line.cells.size()) return;
    const std::string &first = line.cells[column], &second = line.cells[column + 1];
    const std::string written = concat(first, line.separator == ',' ? ',' : ' ', second);
    const bool may_be_one = line.separator == ',' || (line.is_split_at_blanks() && line.text.find(written) != absent);
    if (may_be_one && std::regex_match(first, thousands) && std::regex_match(second, units))
        refuse("\"", written, "\" could be one size or two; write sizes with no thousands separator or leading 0");
}

/// With a size missing, a product would pass for rows and columns.
void require_no_missing_size(const Line &line, const std::vector<size_t> &columns, std::optional<size_t> margin) {
    static const std::regex placeholder("m|n/?a|nan|none|null|inf(inity)?"), size_with_word(R"(.*[ =:]\d+)");
    const auto refuse_cell = [&](const char *name, size_t column) {
        refuse(name, " is \"", line.cells[column], "\", but must be a size; for rows and columns write ",
               line.cells[columns[0]], "x", line.cells[columns[1]]);
    };
    if (columns[1] > columns[0] + 1) refuse_cell("n", columns[0] + 1);
    const size_t border = line.separator == '|' ? 1 : 0;
    if (columns[0] == 0) return;
    const std::string &before = line.cells[columns[0] - 1];
    const bool is_gap = before.empty() && columns[0] > std::max(margin.value_or(0), border);
    const bool stands_among_sizes = margin && columns[0] > *margin && std::regex_match(before, size_with_word);
    if (is_gap || stands_among_sizes || std::regex_match(before, placeholder)) refuse_cell("m", columns[0] - 1);
}

void require_one_separator(const Line &line) {
    static const std::regex blank_between_sizes(R"((^|[\sx])[\d.]+\s+\d)");
    const std::string content = line.text.substr(0, line.text.size() - line.comment.size());
    if (line.separator == 'x' && std::regex_search(content, blank_between_sizes))
        refuse("\"", content, "\" has both an x and a blank between its numbers; write MxNxK, or RxC");
}

/// A name may have a note, as in "K (inner)", unless that could be a unit or a factor.
bool names_column(const std::string &cell, const std::string &name) {
    static const std::regex noted(R"(([a-z]+)\s*[(\[]([a-z][a-z ,._-]+)[)\]])");
    static const std::regex unit(R"(thousand|million|byte|bit|log|block|tile|\b[km]i?b\b)");
    std::smatch parts;
    return cell.starts_with(name) && std::regex_match(cell, parts, noted) && parts[1] == name &&
           !std::regex_search(parts.str(2), unit);
}

} // namespace

Shape plain_shape(const Line &line, std::optional<size_t> margin) {
    std::vector<size_t> columns;
    for (size_t i = 0; i < line.cells.size(); i++)
        if (!line.cells[i].empty()) columns.push_back(i);
    std::string group;
    if (!columns.empty() && std::isalpha(line.cells[columns[0]][0], std::locale::classic())) {
        group = line.cells[columns[0]];
        columns.erase(columns.begin());
    }
    // One cell may hold the whole shape.
    if (columns.size() == 1) {
        if (const Line inner = split_line(line.cells[columns[0]]); inner.cells.size() > 1) {
            Shape shape = plain_shape(inner);
            if (!group.empty()) shape.group = group;
            return shape;
        }
    }
    for (const size_t column : columns) require_no_thousands(line, column);
    if (columns.size() < 2 || columns.size() > 3)
        refuse("\"", line.text, "\" is not MxNxK or RxC; a table needs a header that names m, n and k");
    require_one_separator(line);
    const auto size = [&](const char *name, size_t index) { return parse_size(name, line.cells[columns[index]]); };
    const Shape shape{group, size("m", 0), size("n", 1), columns.size() == 3 ? size("k", 2) : 0};
    if (!shape.is_product()) require_no_missing_size(line, columns, margin);
    return shape;
}

size_t margin_of(const Line &line) {
    return static_cast<size_t>(std::ranges::find_if(line.cells, starts_with_digit) - line.cells.begin());
}

bool looks_like_shape(const Line &line) {
    const auto numbers = std::ranges::count_if(line.cells, is_whole_number);
    if (!line.is_split_at_blanks()) {
        const auto holds_shape = [](const std::string &cell) {
            const Line inner = split_line(cell);
            return inner.cells.size() > 1 && looks_like_shape(inner);
        };
        return numbers >= 2 || std::ranges::any_of(line.cells, holds_shape);
    }
    // Prose has numbers too, but seldom side by side, and among more words.
    const auto side_by_side = [&](bool (*holds)(const std::string &)) {
        const auto both = [&](const std::string &a, const std::string &b) { return holds(a) && holds(b); };
        return std::ranges::adjacent_find(line.cells, both) != line.cells.end();
    };
    const auto figures = std::ranges::count_if(line.cells, starts_with_digit);
    const auto words = std::ssize(line.cells) - figures;
    return numbers >= 2 && words <= figures && side_by_side(words <= 1 ? starts_with_digit : is_whole_number);
}

Header::Header(const Line &line)
    : names_(line.cells), is_joined_by_x_(line.separator == 'x'), group_(column_named("group")), m_(column_named("m")),
      n_(column_named("n")), k_(column_named("k")) {}

std::optional<Header> Header::in(const Line &line) {
    Header header(line);
    if (header.m_ == absent || header.n_ == absent) return std::nullopt;
    return header;
}

std::optional<Header> Header::in_comment(const Line &line) {
    static const std::regex only_names(R"(#\s*(group\s+)?[mnk][\sx]+[mnk]([\sx]+[mnk])?\s*)");
    if (!line.is_empty() || line.comment.empty()) return std::nullopt;
    const Line inner = split_line(line.comment.substr(1));
    if (inner.is_split_at_blanks() && !std::regex_match(line.comment, only_names)) return std::nullopt;
    return in(inner);
}

size_t Header::column_named(const std::string &name) const {
    auto found = std::ranges::find(names_, name);
    if (found == names_.end())
        found = std::ranges::find_if(names_, [&](const std::string &cell) { return names_column(cell, name); });
    return found == names_.end() ? absent : static_cast<size_t>(found - names_.begin());
}

std::string Header::text() const {
    return join(names_);
}

Shape Header::shape(const Line &row) const {
    if (row.separator == 'x' && !is_joined_by_x_) {
        if (!has_usual_order())
            refuse("\"", row.text, "\" could be MxNxK, or follow the header \"", text(), "\"; write it as a row");
        if (row.cells.size() < names_.size()) return plain_shape(row);
    }
    require_cells_in_place(row);
    require_no_other_k(row);
    const auto cell = [&](size_t column) { return column < row.cells.size() ? row.cells[column] : ""; };
    const auto size = [&](const char *name, size_t column) {
        // Of two columns of one name, neither is the likelier.
        for (size_t other = column + 1; other < names_.size(); other++) {
            const bool is_twin = names_[other] == name || (names_[column] != name && names_column(names_[other], name));
            if (is_twin && cell(other) != cell(column))
                refuse("two columns are named ", name, ", and hold \"", cell(column), "\" and \"", cell(other), "\"");
        }
        return column == k_ && cell(column).empty() ? 0 : parse_size(name, cell(column));
    };
    return {cell(group_), size("m", m_), size("n", n_), k_ == absent ? 0 : size("k", k_)};
}

std::optional<bool> Header::agrees_with(const Line &row, const Shape &plain) const {
    try {
        return shape(row).text() == plain.text();
    } catch (const std::invalid_argument &) {
        return std::nullopt;
    }
}

void Header::require_cells_in_place(const Line &row) const {
    const size_t count = row.cells.size();
    for (size_t column = 0; column < count; column++)
        if (is_size(column) || is_size(column + 1)) require_no_thousands(row, column);
    const auto refuse_count = [&](const char *cure) {
        refuse("\"", row.text, "\" has ", count, " cells, but the header has ", names_.size(), cure);
    };
    for (size_t column = names_.size(); column < count; column++)
        if (!row.cells[column].empty()) refuse_count("");

    // A row may stop early, but not if a number in another column may be a size that has slipped.
    const bool lacks_k = k_ >= count;
    if (count >= names_.size() || (!lacks_k && !row.is_split_at_blanks())) return;
    for (size_t column = 0; column < std::min(count, std::max(m_, n_)); column++)
        if (!is_size(column) && is_whole_number(row.cells[column])) refuse_count("; give it a cell for each column");
    const auto separators = static_cast<size_t>(std::ranges::count(row.text, row.separator));
    if (lacks_k && !row.is_split_at_blanks() && !is_size(count - 1) && separators >= k_)
        refuse_count("; a # or a quote hides the rest");
}

void Header::require_no_other_k(const Line &row) const {
    static const std::regex like_k("(^|[^a-z])(k|kdim|dimk|ksize|inner|depth|reduction|contraction)($|[^a-z])");
    static const std::regex one_letter_at_most("[^a-z]*[a-z]?[^a-z]*");
    if (k_ != absent) return;
    for (size_t column = 0; column < std::min(names_.size(), row.cells.size()); column++) {
        const std::string &name = names_[column];
        const bool may_be_k = std::regex_search(name, like_k) ||
                              (column > std::min(m_, n_) && std::regex_match(name, one_letter_at_most));
        if (may_be_k && !is_size(column) && is_whole_number(row.cells[column]))
            refuse("the column \"", name, "\" holds ", row.cells[column],
                   ", and may be K; name it k, or else add an empty column k");
    }
}

} // namespace sylvite::tools
