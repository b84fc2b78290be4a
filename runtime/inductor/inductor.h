// The runtime's side of a kernel that PyTorch's compiler built. See docs/inductor.md.
#pragma once
#include <cstddef>

/// Where those kernels get scratch memory. `allocate` gives null, or else sets `owner` to what `release` takes.
struct sylvite_inductor_allocator {
    void *(*allocate)(size_t bytes, void **owner) noexcept;
    void (*release)(void *owner) noexcept;
};

extern "C" void sylvite_set_inductor_allocator(const sylvite_inductor_allocator *allocator);
