// The calls that take a struct, with its members as arguments: ctypes takes microseconds to fill one.
#include <sylvite/sylvite.h>

#include <algorithm>
#include <array>

namespace {

using TensorPointer = const sylvite_tensor *;

/// The gate's rows, and the up projection's. One element serves both.
class Halves {
public:
    explicit Halves(TensorPointer whole) : is_given_(whole != nullptr) {
        if (whole == nullptr) return;
        halves_ = {*whole, *whole};
        if (std::count(whole->shape, whole->shape + whole->rank, 1) == whole->rank) return;
        halves_[1].shape[0] /= 2;
        halves_[0].shape[0] -= halves_[1].shape[0];
        const auto row_bytes = whole->strides[0] * static_cast<int64_t>(sylvite_type_bytes(whole->type));
        if (whole->data != nullptr)
            halves_[1].data = static_cast<char *>(whole->data) + halves_[0].shape[0] * row_bytes;
    }

    TensorPointer operator[](size_t half) const { return is_given_ ? &halves_.at(half) : nullptr; }

private:
    bool is_given_;
    std::array<sylvite_tensor, 2> halves_{};
};

} // namespace

extern "C" {

sylvite_status sylvite_flat_scaled_mm(TensorPointer a, TensorPointer b, TensorPointer out, TensorPointer scale_a,
                                      TensorPointer scale_b, TensorPointer bias, TensorPointer scale_result,
                                      int fast_accum, const sylvite_options *options) {
    const sylvite_scaled_mm_args args = {sizeof(args),   a, b, out, scale_a, scale_b, bias, scale_result, nullptr,
                                         fast_accum != 0};
    return sylvite_scaled_mm(&args, options);
}

sylvite_status sylvite_flat_gated_linear(TensorPointer x, TensorPointer weight, TensorPointer out,
                                         sylvite_activation activation, TensorPointer scale_x,
                                         TensorPointer scale_weight, const sylvite_options *options) {
    const Halves weights(weight), scales(scale_weight);
    const sylvite_gated_linear_args args = {sizeof(args), x,       weights[0], weights[1], out,       activation,
                                            false,        nullptr, nullptr,    scale_x,    scales[0], scales[1]};
    return sylvite_gated_linear(&args, options);
}

sylvite_status sylvite_flat_norm(int is_centred, TensorPointer x, TensorPointer out, TensorPointer weight,
                                 TensorPointer bias, float eps, const sylvite_options *options) {
    const sylvite_norm_args args = {sizeof(args), x, out, weight, bias, nullptr, nullptr, eps};
    return (is_centred != 0 ? sylvite_layer_norm : sylvite_rms_norm)(&args, options);
}

} // extern "C"
