// Reads one line as a shape, alone or under a header. Whatever could be read in two ways is refused.
#pragma once
#include "tools/common/cells.h"
#include "tools/common/shapes.h"

#include <optional>

namespace sylvite::tools {

/// Sizes in the order M, N, K, perhaps after a group. `margin` is the least margin_of() in its list.
Shape plain_shape(const Line &line, std::optional<size_t> margin = {});

/// How many cells stand before the line's first size.
size_t margin_of(const Line &line);

/// Tells a shape, sound or not, from a title.
bool looks_like_shape(const Line &line);

class Header {
public:
    /// Nothing, unless the line names m and n.
    static std::optional<Header> in(const Line &line);
    /// One that is written as a comment, as NumPy does, or whose first column is named "#".
    static std::optional<Header> in_comment(const Line &line);

    [[nodiscard]] Shape shape(const Line &row) const;
    /// Whether the row has the same sizes under this header as with none. Nothing, if the row does not fit it.
    [[nodiscard]] std::optional<bool> agrees_with(const Line &row, const Shape &plain) const;
    /// Whether its sizes stand in the order M, N, K.
    [[nodiscard]] bool has_usual_order() const { return m_ < n_ && n_ < k_; }
    [[nodiscard]] std::string text() const;

private:
    explicit Header(const Line &line);
    [[nodiscard]] size_t column_named(const std::string &name) const;
    [[nodiscard]] bool is_size(size_t column) const { return column == m_ || column == n_ || column == k_; }
    void require_cells_in_place(const Line &row) const;
    void require_no_other_k(const Line &row) const;

    Cells names_;
    bool is_joined_by_x_;
    size_t group_, m_, n_, k_; // Columns, or npos.
};

} // namespace sylvite::tools
