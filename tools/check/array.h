// A tensor for checking: any layout, in host or device memory, with poison in and around it.
#pragma once
#include "tools/check/data.h"
#include "tools/check/gpu.h"

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace sylvite::oracle {

struct Layout {
    bool transposed = false; // The last dimension but one is contiguous.
    int align = 16;          // Lines start a multiple of this many elements apart...
    int gap = 0;             // ...plus this many.
    int offset = 0;          // Moves the data off its alignment, in elements.
    int step = 1;            // Between the elements of a line.
    bool reversed = false;   // Lines run backwards.
};

/// Mostly one that the kernels read directly.
Layout random_layout(Random &random, int64_t transposed_one_in);

/// Hands out tensors at made-up addresses, for a dry run.
class ImaginaryMemory {
public:
    explicit ImaginaryMemory(sylvite_memory memory = SYLVITE_DEVICE) : memory_(memory) {}

    /// With the strides and alignment that an Array would have.
    Tensor place(sylvite_type type, const std::vector<int64_t> &shape, const Layout &layout);

private:
    sylvite_memory memory_;
    uintptr_t address_ = 0;
};

class Array {
public:
    /// Every element starts as NaN, or as all ones if it is an integer.
    Array(sylvite_type type, const std::vector<int64_t> &shape, sylvite_memory memory, const Layout &layout = {});

    /// Elements are numbered in row-major order. They are rounded to the type.
    Array &fill(const std::function<double(int64_t)> &value_at);
    Array &fill(const std::vector<double> &values);
    /// Waits for the device.
    [[nodiscard]] std::vector<double> values();

    /// Where it first differs from `expected` by more than its own rounding and `slack`, or where a byte outside it
    /// has changed. Empty if nowhere. With no `slack`, or none that is finite, it must be exactly `expected`, rounded.
    [[nodiscard]] std::string mismatch(const std::vector<double> &expected, const std::vector<double> &slack = {});

    [[nodiscard]] const Tensor &tensor() const { return tensor_; }
    [[nodiscard]] int64_t size() const;
    /// Its elements in host memory, and the poison round them.
    [[nodiscard]] std::span<char> bytes() { return host_; }

private:
    /// Calls `visit(offset, stride, index, count)` for each run along the last dimension: in bytes, then in elements.
    void for_each_line(const std::function<void(int64_t, int64_t, int64_t, int64_t)> &visit) const;
    void upload();
    [[nodiscard]] std::string position(int64_t index) const;
    [[nodiscard]] std::string write_outside() const;

    Tensor tensor_;
    int64_t first_ = 0; // The offset of element 0, in bytes.
    std::vector<char> host_;
    DeviceMemory device_;
};

} // namespace sylvite::oracle
