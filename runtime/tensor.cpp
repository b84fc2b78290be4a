#include "runtime/tensor.h"

#include <algorithm>
#include <array>

namespace sylvite::runtime {
namespace {

struct TypeInfo {
    const char *name;
    size_t bytes;
};
constexpr std::array<TypeInfo, SYLVITE_BOOL + 1> types = {{{nullptr, 0},
                                                           {"bf16", 2},
                                                           {"f16", 2},
                                                           {"f32", 4},
                                                           {"f64", 8},
                                                           {"e4m3", 1},
                                                           {"e5m2", 1},
                                                           {"i8", 1},
                                                           {"i16", 2},
                                                           {"i32", 4},
                                                           {"i64", 8},
                                                           {"u8", 1},
                                                           {"u16", 2},
                                                           {"u32", 4},
                                                           {"u64", 8},
                                                           {"bool", 1}}};

const TypeInfo &info(sylvite_type type) {
    return types[type >= 0 && type < std::ssize(types) ? type : 0];
}

constexpr double most_elements = 0x1p56;

void check_shape(const char *name, const sylvite_tensor &t) {
    require(t.rank >= 0 && t.rank <= SYLVITE_MAX_RANK, name, ".rank is ", t.rank, ", but must be from 0 to ",
            SYLVITE_MAX_RANK);
    double elements = 1;
    for (int d = 0; d < t.rank; d++) {
        require(t.shape[d] >= 0, name, ".shape[", d, "] is ", t.shape[d], ", but must not be negative");
        if (t.shape[d] > largest_extent)
            fail(SYLVITE_UNSUPPORTED, name, ".shape[", d, "] is ", t.shape[d], ", but the limit is ", largest_extent);
        elements *= static_cast<double>(std::max<int64_t>(t.shape[d], 1));
    }
    if (elements > most_elements)
        fail(SYLVITE_UNSUPPORTED, name, ".shape is ", Shape{shape_of(t)}, ", but the limit is 2^56 elements");
}

} // namespace

Tensor checked_tensor(const char *name, const sylvite_tensor *given) {
    Tensor t = checked_struct(name, given);
    const size_t bytes = info(t.type).bytes;
    require(bytes > 0, name, ".type is ", t.type, ", which is no sylvite_type");
    require(t.memory == SYLVITE_DEVICE || t.memory == SYLVITE_HOST, name, ".memory is ", t.memory,
            ", but must be SYLVITE_DEVICE or SYLVITE_HOST");
    check_shape(name, t);
    require(reinterpret_cast<uintptr_t>(t.data) % bytes == 0, name, ".data is ", t.data, ", but must be a multiple of ",
            bytes, ", the size of a ", TypeName{t.type});

    const bool empty = element_count(t) == 0;
    double span = 0;
    for (int d = t.rank - 1; d >= 0; d--) {
        if (empty || t.shape[d] == 1) t.strides[d] = d == t.rank - 1 ? 1 : 0;
        span += std::abs(static_cast<double>(t.strides[d])) * static_cast<double>(t.shape[d]);
        if (span > most_elements)
            fail(SYLVITE_UNSUPPORTED, name, ".strides[", d, "] is ", t.strides[d],
                 ", but a tensor may span at most 2^56 elements");
    }
    return t;
}

int64_t element_count(const sylvite_tensor &tensor) {
    int64_t count = 1;
    for (const int64_t size : shape_of(tensor)) count *= size;
    return count;
}

std::ostream &operator<<(std::ostream &out, Shape shape) {
    return out << '[' << join(shape.sizes) << ']';
}

std::ostream &operator<<(std::ostream &out, TypeName type) {
    return info(type.type).name != nullptr ? out << info(type.type).name : out << type.type;
}

} // namespace sylvite::runtime

const char *sylvite_type_name(sylvite_type type) {
    return sylvite::runtime::info(type).name;
}

size_t sylvite_type_bytes(sylvite_type type) {
    return sylvite::runtime::info(type).bytes;
}

sylvite_tensor sylvite_dense(const void *data, sylvite_type type, sylvite_memory memory, int32_t rank,
                             const int64_t *shape) {
    // A bad rank is kept, for the call that uses the tensor to report.
    sylvite_tensor tensor{
        sizeof(tensor), const_cast<void *>(data), type, memory, rank > 0 && shape == nullptr ? -1 : rank, {}, {}};
    uint64_t stride = 1;
    for (int d = tensor.rank <= SYLVITE_MAX_RANK ? tensor.rank : 0; d > 0; d--) {
        tensor.shape[d - 1] = shape[d - 1];
        tensor.strides[d - 1] = static_cast<int64_t>(stride);
        stride *= shape[d - 1];
    }
    return tensor;
}

sylvite_tensor sylvite_transposed(const sylvite_tensor *tensor) {
    sylvite_tensor result = tensor != nullptr ? *tensor : sylvite_tensor{};
    if (result.rank >= 2 && result.rank <= SYLVITE_MAX_RANK) {
        std::swap(result.shape[result.rank - 1], result.shape[result.rank - 2]);
        std::swap(result.strides[result.rank - 1], result.strides[result.rank - 2]);
    }
    return result;
}
