// Splits a list or a table, as people type or save one, into lines of cells.
#pragma once
#include <string>
#include <vector>

namespace sylvite::tools {

using Cells = std::vector<std::string>;

struct Line {
    std::string text;     // Plainly spelled, with its comment.
    std::string comment;  // From the "#" on.
    Cells cells;          // Without the blanks and quotes around them.
    char separator = ' '; // Or 'x', if that joins any cells, as in "4x8".

    [[nodiscard]] bool is_split_at_blanks() const { return separator == ' ' || separator == 'x'; }
    /// Whether it has no cell, or only draws a rule.
    [[nodiscard]] bool is_empty() const;
};

/// UTF-16 becomes UTF-8. Other text stays as it is, since all that matters in it is ASCII.
std::string decoded(std::string bytes);

/// `encoding` is one of iconv's.
std::string in_utf8(std::string bytes, const char *encoding);

std::vector<std::string> lines_of(const std::string &text);

/// In lower case, with plain spaces, and "x" for the multiplication sign.
std::string plainly_spelled(std::string text);

/// Splits at the first of tab, semicolon, bar and comma that stands outside quotes, or else at blanks and x.
Line split_line(const std::string &text);

} // namespace sylvite::tools
