// Gives the kernels that Inductor builds their scratch memory from PyTorch's allocator, so that its graphs count it.
#include "runtime/inductor/inductor.h"

#include "python/binding/operators.h"

namespace sylvite::binding {
namespace {

void *allocate_for_inductor(size_t bytes, void **owner) noexcept {
    const int64_t size = static_cast<int64_t>(bytes), stride = 1;
    int32_t device = 0;
    AtenTensorHandle tensor = nullptr;
    void *data = nullptr;
    if (aoti_torch_get_current_device_index(&device) == AOTI_TORCH_SUCCESS &&
        aoti_torch_empty_strided(1, &size, &stride, aoti_torch_dtype_uint8(), aoti_torch_device_type_cuda(), device,
                                 &tensor) == AOTI_TORCH_SUCCESS)
        aoti_torch_get_data_ptr(tensor, &data);
    *owner = tensor;
    return data;
}

void release_for_inductor(void *owner) noexcept {
    if (owner != nullptr) aoti_torch_delete_tensor_object(static_cast<AtenTensorHandle>(owner));
}

} // namespace

void define_inductor() {
    static constexpr sylvite_inductor_allocator allocator{allocate_for_inductor, release_for_inductor};
    sylvite_set_inductor_allocator(&allocator);
}

} // namespace sylvite::binding
