// What the examples share: matrices that live on the GPU if there is one, timing, and the check of a result.
#pragma once
#include <sylvite/runtime.hpp>

#include <cuda_runtime_api.h>

#include <bit>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <memory>
#include <random>
#include <vector>

namespace example {

inline void check_cuda(cudaError_t error) {
    if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

/// The first GPU, or failing that the CPU.
struct Machine {
    sylvite::Device device;
    bool has_gpu = sylvite_get_device(0, &device) == SYLVITE_OK && device.sm >= 80;
    sylvite_memory memory = has_gpu ? SYLVITE_DEVICE : SYLVITE_HOST;

    [[nodiscard]] const char *name() const { return has_gpu ? device.name : "the CPU (no usable GPU)"; }

    [[nodiscard]] double seconds_per_call(const std::function<void()> &call) const {
        const int calls = has_gpu ? 50 : 3;
        const auto finish = [&] {
            if (has_gpu) check_cuda(cudaDeviceSynchronize());
            return std::chrono::steady_clock::now();
        };
        call();
        const auto start = finish();
        for (int i = 0; i < calls; i++) call();
        return std::chrono::duration<double>(finish() - start).count() / calls;
    }
};

/// A dense tensor that owns its memory.
class Array : public sylvite::Tensor {
public:
    Array(const Machine &machine, sylvite_type element, std::initializer_list<int64_t> sizes)
        : Tensor(nullptr, element, sizes, machine.memory) {
        for (const int64_t size : sizes) count_ *= size;
        const size_t bytes = count_ * sylvite_type_bytes(element);
        if (machine.has_gpu) check_cuda(cudaMalloc(&data, bytes));
        owner_ = machine.has_gpu ? std::shared_ptr<void>(data, cudaFree) : std::make_shared<char[]>(bytes);
        data = owner_.get();
    }

    /// Fills a BF16 array with normal noise, and returns the values.
    std::vector<float> randomise(float deviation = 1) {
        static std::mt19937 random;
        std::normal_distribution<float> normal(0, deviation);
        std::vector<uint16_t> bits(count_);
        for (uint16_t &element : bits) element = std::bit_cast<uint32_t>(normal(random)) >> 16;
        copy(data, bits.data());
        return read();
    }

    /// Fills an FP32 array.
    void write(const std::vector<float> &values) { copy(data, values.data()); }

    /// The values of a BF16 array.
    [[nodiscard]] std::vector<float> read() const {
        std::vector<uint16_t> bits(count_);
        copy(bits.data(), data);
        std::vector<float> values(count_);
        for (size_t i = 0; i < count_; i++) values[i] = std::bit_cast<float>(uint32_t{bits[i]} << 16);
        return values;
    }

private:
    void copy(void *to, const void *from) const {
        const size_t bytes = count_ * sylvite_type_bytes(type);
        if (memory == SYLVITE_HOST) {
            std::copy_n(static_cast<const char *>(from), bytes, static_cast<char *>(to));
        } else {
            check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
            check_cuda(cudaDeviceSynchronize());
        }
    }

    size_t count_ = 1;
    std::shared_ptr<void> owner_;
};

/// Row `i` of `a` times row `j` of `b`, in float64.
template <class A>
double dot(const std::vector<A> &a, int64_t i, const std::vector<float> &b, int64_t j, int64_t length) {
    double sum = 0;
    for (int64_t k = 0; k < length; k++) sum += static_cast<double>(a[i * length + k]) * b[j * length + k];
    return sum;
}

/// The largest error in some whole rows of a matrix, relative to the largest value there.
inline double worst_error(const Array &matrix, const std::function<double(int64_t, int64_t)> &expected) {
    const std::vector<float> actual = matrix.read();
    const int64_t rows = matrix.shape[0], columns = matrix.shape[1];
    double error = 0, largest = 0;
    for (const int64_t row : {int64_t{0}, rows / 2, rows - 1}) {
        for (int64_t column = 0; column < columns; column++) {
            const double value = expected(row, column), difference = std::abs(actual[row * columns + column] - value);
            error = std::isnan(difference) ? INFINITY : std::max(error, difference);
            largest = std::max(largest, std::abs(value));
        }
    }
    return error / largest;
}

/// Prints the outcome, and returns whether the error is within `limit`.
inline bool report(const char *what, const sylvite::Choice &choice, double flops, double seconds, double error,
                   double limit) {
    std::printf("%-12s %9.1f us  %8.3f TFLOP/s  error %.1e (%s)  %s\n", what, seconds * 1e6, flops / seconds / 1e12,
                error, error <= limit ? "right" : "WRONG", choice.variant);
    return error <= limit;
}

inline int run(bool (*body)(const Machine &)) {
    try {
        const Machine machine;
        std::printf("On %s\n", machine.name());
        return body(machine) ? 0 : 1;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}

} // namespace example
