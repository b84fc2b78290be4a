#include "python/binding/tensors.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

namespace sylvite::binding {
namespace {

struct Dtype {
    ScalarType of_torch;
    sylvite_type type;
    const char *name;
};

constexpr std::array<Dtype, 16> dtypes = {{
    {ScalarType::BFloat16, SYLVITE_BF16, "bfloat16"},
    {ScalarType::Half, SYLVITE_F16, "float16"},
    {ScalarType::Float, SYLVITE_F32, "float32"},
    {ScalarType::Double, SYLVITE_F64, "float64"},
    {ScalarType::Float8_e4m3fn, SYLVITE_E4M3, "float8_e4m3fn"},
    {ScalarType::Float8_e5m2, SYLVITE_E5M2, "float8_e5m2"},
    {ScalarType::Char, SYLVITE_I8, "int8"},
    {ScalarType::Short, SYLVITE_I16, "int16"},
    {ScalarType::Int, SYLVITE_I32, "int32"},
    {ScalarType::Long, SYLVITE_I64, "int64"},
    {ScalarType::Byte, SYLVITE_U8, "uint8"},
    {ScalarType::Float8_e8m0fnu, SYLVITE_U8, "float8_e8m0fnu"}, // MXFP4's scales.
    {ScalarType::UInt16, SYLVITE_U16, "uint16"},
    {ScalarType::UInt32, SYLVITE_U32, "uint32"},
    {ScalarType::UInt64, SYLVITE_U64, "uint64"},
    {ScalarType::Bool, SYLVITE_BOOL, "bool"},
}};

sylvite_type type_of(const char *name, const Tensor &tensor) {
    const auto *found = std::ranges::find(dtypes, tensor.scalar_type(), &Dtype::of_torch);
    if (found == dtypes.end()) refuse(name, ".dtype is ", tensor.scalar_type(), ", which Sylvite has no kernel for");
    return found->type;
}

void require_storage(const char *name, const Tensor &tensor, int64_t element_bytes) {
    const auto sizes = tensor.sizes(), strides = tensor.strides();
    int64_t needed = tensor.storage_offset() + 1, held = 0;
    for (size_t d = 0; d < sizes.size(); d++) {
        if (sizes[d] == 0) return;
        needed += (sizes[d] - 1) * strides[d];
    }
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &held));
    if (needed * element_bytes > held)
        refuse(name, "'s storage has ", held, " bytes, but its elements need ", needed * element_bytes,
               "; it was freed or shrunk, as FSDP does to a parameter between uses");
}

/// All but the dimensions.
View start_view(const char *name, const Tensor &tensor) {
    View view;
    view.struct_size = sizeof(sylvite_tensor);
    view.type = type_of(name, tensor);
    view.memory = tensor.is_cpu() ? SYLVITE_HOST : SYLVITE_DEVICE;
    require_storage(name, tensor, static_cast<int64_t>(sylvite_type_bytes(view.type)));
    view.data = tensor.data_ptr();
    return view;
}

/// Some neighbouring dimensions: their elements, the innermost stride, and how many evenly spaced runs they make.
struct Runs {
    int64_t size = 1, stride = 1;
    int count = 0;

    void add(int64_t inner_size, int64_t inner_stride) {
        size *= inner_size;
        if (inner_size <= 1) return;
        if (count == 0 || stride != inner_size * inner_stride) count++;
        stride = inner_stride;
    }
};

Runs runs_of(const Tensor &tensor, int64_t first, int64_t end) {
    const auto sizes = tensor.sizes(), strides = tensor.strides();
    Runs runs;
    for (int64_t d = std::max<int64_t>(first, 0); d < std::min(end, tensor.dim()); d++) runs.add(sizes[d], strides[d]);
    return runs;
}

View view_of_copy(const char *name, const Tensor &tensor) {
    const Tensor copy = packed_copy(name, tensor, tensor.scalar_type());
    View view = view_of(name, copy);
    view.copy = copy;
    return view;
}

bool has_usual_rank(const Tensor &tensor) {
    return tensor.dim() > 0 && tensor.dim() <= SYLVITE_MAX_RANK;
}

} // namespace

void run_out_of_memory(const Tensor &like, const std::string &cause) {
    throw std::runtime_error(concat(like.is_cpu() ? "CPU" : "CUDA", " out of memory. ", cause));
}

std::string name_of(ScalarType type) {
    const auto *found = std::ranges::find(dtypes, type, &Dtype::of_torch);
    return found == dtypes.end() ? concat(type) : concat("torch.", found->name);
}

ScalarType dtype_of(sylvite_type type) {
    return std::ranges::find(dtypes, type, &Dtype::type)->of_torch;
}

std::string listed(std::span<const int64_t> sizes) {
    return "[" + join(sizes) + "]";
}

std::span<const int64_t> sizes_of(const Tensor &tensor) {
    const auto sizes = tensor.sizes();
    return {sizes.data(), sizes.size()};
}

Sizes with_columns(const Tensor &x, int64_t columns) {
    Sizes sizes = x.sizes().vec();
    sizes.back() = columns;
    return sizes;
}

void require_shape(const char *name, const Tensor &tensor, std::span<const int64_t> sizes, const char *why) {
    if (!std::ranges::equal(sizes_of(tensor), sizes))
        refuse(name, ".shape is ", listed(sizes_of(tensor)), ", but must be ", listed(sizes), ", ", why);
}

Tensor new_tensor(const Tensor &like, std::span<const int64_t> sizes, ScalarType type, Sizes strides) {
    if (strides.empty()) {
        strides.resize(sizes.size(), 1);
        for (size_t d = sizes.size(); d-- > 1;) strides[d - 1] = strides[d] * std::max<int64_t>(sizes[d], 1);
    }
    namespace values = torch::stable::detail;
    const auto code = values::to<int32_t>(values::from(type));
    const int32_t device = like.is_cpu() ? aoti_torch_device_type_cpu() : aoti_torch_device_type_cuda();
    AtenTensorHandle handle = nullptr;
    if (aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(), code, device,
                                 like.get_device_index(), &handle) != AOTI_TORCH_SUCCESS)
        run_out_of_memory(like, concat("Tried to allocate a tensor of ", listed(sizes), " in ", name_of(type)));
    return Tensor(handle);
}

void copy_into(const Tensor &to, const Tensor &from) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(to.get(), from.get(), 0));
}

Tensor packed_copy(const char *name, const Tensor &tensor, ScalarType type) {
    start_view(name, tensor); // PyTorch would read past the end of a storage.
    Tensor copy = new_tensor(tensor, sizes_of(tensor), type);
    copy_into(copy, tensor);
    return copy;
}

View View::transposed(int first, int second) const {
    View view = *this;
    std::swap(view.shape[first], view.shape[second]);
    std::swap(view.strides[first], view.strides[second]);
    return view;
}

View View::half(int which) const {
    View view = *this;
    if (std::accumulate(shape, shape + rank, int64_t{1}, std::multiplies()) == 1) return view;
    view.shape[0] /= 2;
    const auto element_bytes = static_cast<int64_t>(sylvite_type_bytes(type));
    if (data != nullptr) view.data = static_cast<char *>(data) + which * view.shape[0] * strides[0] * element_bytes;
    return view;
}

View view_of(const char *name, const Tensor &tensor) {
    if (tensor.dim() > SYLVITE_MAX_RANK)
        refuse(name, " has ", tensor.dim(), " dimensions, but the limit is ", SYLVITE_MAX_RANK);
    View view = start_view(name, tensor);
    view.rank = static_cast<int32_t>(tensor.dim());
    std::ranges::copy(tensor.sizes(), view.shape);
    std::ranges::copy(tensor.strides(), view.strides);
    return view;
}

View merged(const char *name, const Tensor &tensor, std::initializer_list<int64_t> cuts) {
    View view = start_view(name, tensor);
    for (int64_t first = 0; view.rank <= std::ssize(cuts); view.rank++) {
        const int64_t end = view.rank < std::ssize(cuts) ? cuts.begin()[view.rank] : tensor.dim();
        const Runs runs = runs_of(tensor, std::exchange(first, end), end);
        if (runs.count > 1 && tensor.numel() > 0) {
            const Tensor copy = packed_copy(name, tensor, tensor.scalar_type());
            view = merged(name, copy, cuts);
            view.copy = copy;
            return view;
        }
        view.shape[view.rank] = runs.size;
        view.strides[view.rank] = runs.stride;
    }
    return view;
}

View rows_of(const char *name, const Tensor &tensor) {
    const int64_t last = tensor.dim() - 1;
    if (!has_usual_rank(tensor)) return merged(name, tensor, {last});
    return last < 2 || runs_of(tensor, 0, last).count <= 1 ? view_of(name, tensor) : view_of_copy(name, tensor);
}

std::pair<View, int> lines_of(const char *name, const Tensor &tensor, int64_t dim) {
    if (!has_usual_rank(tensor)) return {merged(name, tensor, {dim, dim + 1}), 1};
    const int runs = runs_of(tensor, 0, dim).count + runs_of(tensor, dim + 1, tensor.dim()).count;
    return {runs <= 2 ? view_of(name, tensor) : view_of_copy(name, tensor), static_cast<int>(dim)};
}

View whole_of(const char *name, const Tensor &tensor) {
    if (tensor.dim() > SYLVITE_MAX_RANK) return merged(name, tensor, {tensor.dim() - 1});
    if (tensor.is_contiguous()) return view_of(name, tensor);
    Sizes order(tensor.dim());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t d) { return tensor.stride(d); });
    Runs runs;
    for (const int64_t d : order) runs.add(tensor.size(d), tensor.stride(d));
    return runs.count <= 2 ? view_of(name, tensor) : view_of_copy(name, tensor);
}

} // namespace sylvite::binding
