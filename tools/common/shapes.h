// Lists of shapes, however they were typed or saved.
#pragma once
#include <cstdint>
#include <string>
#include <vector>

namespace sylvite::tools {

struct Shape {
    std::string group;
    int64_t m = 0, n = 0, k = 0; // Rows and columns have no k.

    [[nodiscard]] bool is_product() const { return k > 0; }
    [[nodiscard]] std::string text() const;
    bool operator==(const Shape &) const = default;
};

/// "MxNxK", or "RxC".
Shape parse_shape(const std::string &text);

/// One shape a line, or a table with columns named m, n, k and optionally group. `source` is for messages.
std::vector<Shape> parse_shape_list(const std::string &content, const std::string &source);
std::vector<Shape> read_shape_list(const std::string &path);

/// Products whose sizes are even in their logarithms: M to 8192, and N and K multiples of 16, to 32768 and 16384.
std::vector<Shape> random_shapes(int count, unsigned seed);

} // namespace sylvite::tools
