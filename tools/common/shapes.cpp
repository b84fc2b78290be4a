#include "tools/common/shapes.h"

#include "abi/text.h"
#include "tools/common/shape_lines.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

namespace sylvite::tools {
namespace {

constexpr size_t largest_file = 1 << 20;

/// Takes a list's lines in order. Each header rules the lines below it.
class ListReader {
public:
    explicit ListReader(const std::vector<Line> &lines) {
        std::vector<size_t> margins;
        for (const Line &line : lines) {
            first_header_ = Header::in(line);
            if (first_header_) break;
            if (looks_like_shape(line)) margins.push_back(margin_of(line));
        }
        // A line alone can't show that its empty cells are a margin.
        if (margins.size() > 1) margin_ = std::ranges::min(margins);
    }

    void take(const Line &line) {
        if (line.is_empty()) {
            if (std::optional<Header> found = Header::in_comment(line)) commented_header_ = std::move(found);
        } else if (std::optional<Header> found = Header::in(line)) {
            header_ = std::move(found);
        } else if (header_) {
            add(header_->shape(line));
        } else if (!first_header_) {
            add(without_header(line));
        } else if (looks_like_shape(line)) {
            add(above_header(line));
        }
    }

    std::vector<Shape> shapes;

private:
    void add(const Shape &shape) {
        const bool is_named_total = shape.group.find("total") != std::string::npos || shape.group == "sum";
        if (is_named_total && shapes.size() > 1 && shape.m == sum_of_m_ && shape.n == sum_of_n_)
            throw std::invalid_argument(concat(shape.text(), " is the total of the lines above it; remove it"));
        shapes.push_back(shape);
        sum_of_m_ += shape.m;
        sum_of_n_ += shape.n;
    }

    [[nodiscard]] Shape without_header(const Line &line) const {
        Shape shape = plain_shape(line, margin_);
        if (commented_header_ && !commented_header_->agrees_with(line, shape).value_or(true))
            throw std::invalid_argument(concat("\"", line.text, "\" could be ", shape.text(),
                                               ", or follow the header \"", commented_header_->text(),
                                               "\" in the comment above; remove the #, or the comment"));
        return shape;
    }

    /// Sorting a table moves its header down, so the line may be in the header's order.
    [[nodiscard]] Shape above_header(const Line &line) const {
        try {
            Shape shape = without_header(line);
            const bool is_in_order = first_header_->has_usual_order() && (shape.is_product() || shape.group.empty());
            if (line.separator == 'x' || first_header_->agrees_with(line, shape).value_or(is_in_order)) return shape;
            throw std::invalid_argument(concat("\"", line.text, "\" need not be ", shape.text()));
        } catch (const std::invalid_argument &error) {
            throw std::invalid_argument(concat(error.what(), ". It stands above the header \"", first_header_->text(),
                                               "\": move it below, or start it with # if it is a title"));
        }
    }

    std::optional<Header> first_header_, header_, commented_header_;
    std::optional<size_t> margin_;
    int64_t sum_of_m_ = 0, sum_of_n_ = 0;
};

} // namespace

std::string Shape::text() const {
    return is_product() ? concat(m, "x", n, "x", k) : concat(m, "x", n);
}

Shape parse_shape(const std::string &text) {
    constexpr size_t longest_quote = 100;
    try {
        const Line line = split_line(text);
        if (!line.comment.empty()) throw std::invalid_argument("only a list may have comments");
        return plain_shape(line);
    } catch (const std::invalid_argument &error) {
        throw std::invalid_argument(concat("the shape \"", text.substr(0, longest_quote), "\": ", error.what()));
    }
}

std::vector<Shape> parse_shape_list(const std::string &content, const std::string &source) {
    std::string text, place = source;
    try {
        text = decoded(content);
        std::vector<Line> lines;
        for (const std::string &line : lines_of(text)) {
            place = concat(source, ":", lines.size() + 1);
            lines.push_back(split_line(line));
        }
        ListReader reader(lines);
        for (size_t i = 0; i < lines.size(); i++) {
            place = concat(source, ":", i + 1);
            reader.take(lines[i]);
        }
        if (!reader.shapes.empty()) return reader.shapes;
    } catch (const std::invalid_argument &error) {
        if (text.find('\0') == std::string::npos) throw std::invalid_argument(concat(place, ": ", error.what()));
        throw std::invalid_argument(source + " holds NUL bytes, as a workbook does, or UTF-16 with no byte-order mark; "
                                             "save it as CSV in UTF-8");
    }
    throw std::invalid_argument(source + " holds no shapes");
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
