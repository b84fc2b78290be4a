#include "runtime/ops/lines.h"

#include <algorithm>
#include <array>

namespace sylvite::runtime {

int checked_dim(const char *name, const Tensor &tensor, int32_t dim) {
    require_rank(name, tensor, 1, SYLVITE_MAX_RANK);
    require(dim >= -tensor.rank && dim < tensor.rank, "dim is ", dim, ", but must be from ", -tensor.rank, " to ",
            tensor.rank - 1, ", since ", name, ".shape is ", Shape{shape_of(tensor)});
    return dim < 0 ? dim + tensor.rank : dim;
}

void as_lines(std::initializer_list<Named> tensors, int dim) {
    const Named &first = *tensors.begin();
    struct Group {
        int64_t size = 1;
        int innermost = -1;
    };
    std::array<Group, 2> groups;
    size_t current = 0;
    for (int d = first.tensor->rank - 1; d >= 0; d--) {
        if (d == dim || first.tensor->shape[d] == 1) continue;
        const auto continues = [&](const Named &named) {
            const Group &group = groups.at(current);
            if (group.innermost < 0 || element_count(*named.tensor) == 0) return true;
            return named.tensor->strides[d] == group.size * named.tensor->strides[group.innermost] &&
                   group.size * first.tensor->shape[d] <= largest_extent;
        };
        if (const auto *broken = std::ranges::find_if_not(tensors, continues); broken != tensors.end())
            require(
                ++current < groups.size(), broken->name, ".strides is ",
                Shape{{broken->tensor->strides, shape_of(*broken->tensor).size()}},
                ", but outside dim the tensors' dimensions must merge into at most two evenly spaced ones, of at most ",
                largest_extent, " elements each");
        if (groups.at(current).innermost < 0) groups.at(current).innermost = d;
        groups.at(current).size *= first.tensor->shape[d];
    }
    for (const Named &named : tensors) {
        const Tensor given = *named.tensor;
        *named.tensor =
            Tensor(given.data, given.type, {groups[1].size, groups[0].size, given.shape[dim]}, given.memory);
        for (size_t i = 0; i < 2; i++)
            named.tensor->strides[1 - i] = groups.at(i).innermost < 0 ? 0 : given.strides[groups.at(i).innermost];
        named.tensor->strides[2] = given.strides[dim];
    }
}

Tensor with_dim_kept(const char *name, const Tensor &tensor, const Tensor &x, int dim, const char *x_name) {
    Tensor kept = tensor, wanted = x;
    wanted.shape[dim] = 1;
    if (tensor.rank == x.rank - 1) {
        std::copy_backward(kept.shape + dim, kept.shape + kept.rank, kept.shape + kept.rank + 1);
        std::copy_backward(kept.strides + dim, kept.strides + kept.rank, kept.strides + kept.rank + 1);
        kept.shape[dim] = 1;
        kept.rank++;
    }
    require(std::ranges::equal(shape_of(kept), shape_of(wanted)), name, ".shape is ", Shape{shape_of(tensor)},
            ", but must be ", x_name, ".shape, ", Shape{shape_of(x)}, ", with dimension ", dim,
            " left out or of size 1");
    return kept;
}

Tensor one_for_each_line(const Tensor &lines) {
    Tensor matrix = lines;
    matrix.rank = 2;
    return matrix;
}

} // namespace sylvite::runtime
