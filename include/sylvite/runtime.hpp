// A thin C++17 layer over runtime.h: structs that know their size, and errors as exceptions.
#pragma once
#include <sylvite/runtime.h>

#include <initializer_list>
#include <optional>
#include <stdexcept>

namespace sylvite {

class Error : public std::runtime_error {
public:
    Error(sylvite_status status, const char *message) : std::runtime_error(message), status_(status) {}
    [[nodiscard]] sylvite_status status() const { return status_; }

private:
    sylvite_status status_;
};

/// Throws if a C function failed.
inline void check(sylvite_status status) {
    if (status != SYLVITE_OK) throw Error(status, sylvite_last_error());
}

/// A C struct, zeroed, with its `struct_size` set.
template <class Struct>
struct Sized : Struct {
    Sized() : Struct{} { this->struct_size = sizeof(Struct); }
};
using Options = Sized<sylvite_options>;
using Choice = Sized<sylvite_choice>;
using Device = Sized<sylvite_device>;

struct Tensor : sylvite_tensor {
    Tensor(const sylvite_tensor &tensor) : sylvite_tensor(tensor) {}
    /// Row-major, with no gaps.
    Tensor(const void *first, sylvite_type element, std::initializer_list<int64_t> sizes,
           sylvite_memory where = SYLVITE_DEVICE)
        : sylvite_tensor(sylvite_dense(first, element, where, static_cast<int32_t>(sizes.size()), sizes.begin())) {}

    [[nodiscard]] Tensor transposed() const { return sylvite_transposed(this); }
};
using OptionalTensor = std::optional<Tensor>;

} // namespace sylvite
