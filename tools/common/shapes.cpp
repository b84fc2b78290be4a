#include "tools/common/shapes.h"

#include "abi/text.h"
#include "tools/common/arguments.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <regex>

namespace sylvite::tools {
namespace {

using Cells = std::vector<std::string>;

constexpr size_t largest_file = 1 << 20, longest_line = 1000;
constexpr int64_t largest_size = 1 << 30;

/// Lower-case UTF-8 with plain line ends and spaces, and "x" for the multiplication sign.
std::string normalised(std::string text) {
    if (const bool little = text.starts_with("\xff\xfe"); little || text.starts_with("\xfe\xff")) {
        std::string narrow;
        for (size_t i = 2; i + 1 < text.size(); i += 2)
            narrow += text[little ? i + 1 : i] == 0 ? text[little ? i : i + 1] : '?';
        text = narrow;
    }
    for (const auto &[from, to] :
         std::initializer_list<std::pair<std::string_view, std::string_view>>{{"\xef\xbb\xbf", ""},
                                                                              {"\r\n", "\n"},
                                                                              {"\r", "\n"},
                                                                              {"\xc3\x97", "x"},
                                                                              {"\xd7", "x"},
                                                                              {"\xc2\xa0", " "},
                                                                              {"\x1a", ""}}) {
        std::string replaced;
        for (size_t i = 0; i < text.size();) {
            const bool found = std::string_view(text).substr(i).starts_with(from);
            replaced += found ? to : std::string_view(text).substr(i, 1);
            i += found ? from.size() : 1;
        }
        text = replaced;
    }
    for (char &c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return text;
}

std::string trimmed(const std::string &text) {
    const size_t first = text.find_first_not_of(" \t\"'");
    return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t\"'") + 1 - first);
}

/// Splits at the line's first kind of separator outside quotes, or else at spaces and the x of "4x8".
Cells cells_of(const std::string &line) {
    for (const char separator : {'\t', ';', '|', ','}) {
        Cells cells(1);
        bool in_quotes = false;
        for (const char c : line) {
            in_quotes ^= c == '"';
            if (c == separator && !in_quotes) {
                cells.emplace_back();
            } else {
                cells.back() += c;
            }
        }
        std::ranges::transform(cells, cells.begin(), trimmed);
        if (cells.size() > 1) return cells;
    }
    static const std::regex times(R"((\d)\s*x\s*(?=\d))");
    std::istringstream words(std::regex_replace(trimmed(line), times, "$1 "));
    return {std::istream_iterator<std::string>(words), {}};
}

int64_t parse_size(const char *name, const std::string &cell) {
    static const std::regex zero_fraction(R"([.,]0{1,2}$)"); // Three digits might be thousands.
    const std::optional<long> size = parse_integer(std::regex_replace(cell, zero_fraction, ""));
    if (!size || *size < 1 || *size > largest_size)
        throw std::invalid_argument(concat(name, " is \"", cell, "\", but must be a whole number from 1 to ",
                                           largest_size, ", in plain digits"));
    return *size;
}

Shape from_cells(Cells cells) {
    std::erase(cells, "");
    Shape shape;
    if (!cells.empty() && std::isalpha(static_cast<unsigned char>(cells[0][0])) != 0) {
        shape.group = cells[0];
        cells.erase(cells.begin());
    }
    if (cells.size() == 1) cells = cells_of(cells[0]);
    if (cells.size() < 2 || cells.size() > 3)
        throw std::invalid_argument("a shape is MxNxK, or RxC; a table needs a header that names m, n and k");
    shape.m = parse_size("m", cells[0]);
    shape.n = parse_size("n", cells[1]);
    shape.k = cells.size() == 3 ? parse_size("k", cells[2]) : 0;
    return shape;
}

Shape from_table_row(const Cells &cells, const Cells &header) {
    const auto cell = [&](const char *name) {
        const auto column = std::ranges::find(header, name) - header.begin();
        return column < std::ssize(header) && column < std::ssize(cells) ? cells[column] : "";
    };
    if (std::ranges::any_of(cells.begin() + std::min(std::ssize(header), std::ssize(cells)), cells.end(),
                            [](const std::string &extra) { return !extra.empty(); }))
        throw std::invalid_argument(concat("it has ", cells.size(), " cells, but the header has ", header.size()));
    return {cell("group"), parse_size("m", cell("m")), parse_size("n", cell("n")),
            cell("k").empty() ? 0 : parse_size("k", cell("k"))};
}

/// A spreadsheet's error, such as #N/A, starts no comment: its shape would vanish unnoticed.
std::string without_comment(const std::string &line) {
    static const std::regex comment("#(?!n/a|div/0!|name\\?|null!|num!|ref!|value!)");
    std::smatch found;
    return std::regex_search(line, found, comment) ? found.prefix() : line;
}

bool is_header(const Cells &cells) {
    return std::ranges::count(cells, "m") == 1 && std::ranges::count(cells, "n") == 1;
}

} // namespace

std::string Shape::text() const {
    return is_product() ? concat(m, "x", n, "x", k) : concat(m, "x", n);
}

Shape parse_shape(const std::string &text) {
    try {
        return from_cells(cells_of(normalised(text.substr(0, longest_line))));
    } catch (const std::invalid_argument &error) {
        throw std::invalid_argument(concat("the shape \"", text.substr(0, longest_line), "\": ", error.what()));
    }
}

std::vector<Shape> parse_shape_list(const std::string &content, const std::string &source) {
    std::vector<Cells> lines;
    std::istringstream text(normalised(content));
    for (std::string line; std::getline(text, line);) {
        if (line.size() > longest_line)
            throw std::invalid_argument(concat(source, ":", lines.size() + 1, ": the line has ", line.size(),
                                               " bytes, but the limit is ", longest_line));
        lines.push_back(cells_of(without_comment(line)));
    }
    // What stands above a header is a title.
    const auto header = std::ranges::find_if(lines, is_header);
    std::vector<Shape> shapes;
    for (auto line = header == lines.end() ? lines.begin() : header; line != lines.end(); ++line) {
        if (is_header(*line) || std::ranges::all_of(*line, &std::string::empty)) continue;
        try {
            shapes.push_back(header == lines.end() ? from_cells(*line) : from_table_row(*line, *header));
        } catch (const std::invalid_argument &error) {
            throw std::invalid_argument(concat(source, ":", line - lines.begin() + 1, ": ", error.what()));
        }
    }
    if (shapes.empty()) throw std::invalid_argument(source + " holds no shapes");
    return shapes;
}

std::vector<Shape> random_shapes(int count, unsigned seed) {
    constexpr int64_t most_products = int64_t{1} << 37;
    std::mt19937 random(seed);
    const auto size = [&](double least, double most, int64_t step) {
        const double drawn = least * std::pow(most / least, static_cast<double>(random()) / std::mt19937::max());
        return std::llround(drawn / static_cast<double>(step)) * step;
    };
    std::vector<Shape> shapes;
    while (std::ssize(shapes) < count) {
        const Shape shape{"random", size(1, 8192, 1), size(256, 32768, 16), size(256, 16384, 16)};
        if (shape.m * shape.n * shape.k <= most_products) shapes.push_back(shape);
    }
    return shapes;
}

std::vector<Shape> read_shape_list(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    if (!file || std::filesystem::is_directory(path)) throw std::invalid_argument("can't read the shape list " + path);
    std::string content(largest_file + 1, '\0');
    content.resize(file.read(content.data(), std::ssize(content)).gcount());
    if (content.size() > largest_file)
        throw std::invalid_argument(concat(path, " is larger than the limit of ", largest_file, " bytes"));
    return parse_shape_list(content, path);
}

} // namespace sylvite::tools
