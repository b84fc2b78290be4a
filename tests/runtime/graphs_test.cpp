#include "tests/runtime/support.h"

#include <dlfcn.h>
#include <thread>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

TEST_CASE("the first call can be captured, and graphs outlive one another and see new scales", "[gpu]") {
    need_gpu();
    constexpr int64_t side = 100, k = 1001; // The odd k needs scratch memory.
    const Array a = constant(SYLVITE_E5M2, {side, k}, SYLVITE_DEVICE, 1);
    Array scale = constant(SYLVITE_F32, {1}, SYLVITE_DEVICE, 1), out(SYLVITE_F32, {side, side}, SYLVITE_DEVICE),
          amax(SYLVITE_F32, {1}, SYLVITE_DEVICE);
    const Stream stream;
    Options options;
    options.stream = stream.handle;
    const auto enqueue = [&] {
        scaled_mm(a.tensor(), a.tensor().transposed(), scale.tensor(), {}, out.tensor(), {{}, {}, amax.tensor(), false},
                  options);
    };
    std::optional<Graph> first(std::in_place, stream, enqueue);
    const Graph second(stream, enqueue);
    first->replay();
    CHECK_THAT(out.mismatch(Values(side * side, k)), Equals(""));
    first.reset();
    for (const double factor : {4.0, 0.5}) {
        scale.fill(Values{factor});
        second.replay();
        CHECK_THAT(out.mismatch(Values(side * side, factor * k)) + amax.mismatch({factor * k}), Equals(""));
    }
}

TEST_CASE("a chain of calls, each reading the last one's output, runs in order", "[gpu]") {
    need_gpu();
    constexpr int64_t side = 512;
    Array x = constant(SYLVITE_BF16, {side, side}, SYLVITE_DEVICE, 0),
          y = constant(SYLVITE_BF16, {side, side}, SYLVITE_DEVICE, 0);
    const Array weight = constant(SYLVITE_BF16, {side, side}, SYLVITE_DEVICE, 1.0 / side),
                bias = constant(SYLVITE_BF16, {side}, SYLVITE_DEVICE, 1);
    const Stream stream;
    Options options;
    options.stream = stream.handle;
    for (int i = 0; i < 100; i++) {
        linear(x.tensor(), weight.tensor(), bias.tensor(), SYLVITE_IDENTITY, {}, y.tensor(), options);
        linear(y.tensor(), weight.tensor(), bias.tensor(), SYLVITE_IDENTITY, {}, x.tensor(), options);
    }
    CHECK_THAT(x.mismatch(Values(side * side, 200)), Equals(""));
}

TEST_CASE("cuBLAS calls before and after run in order, on the caller's stream", "[gpu]") {
    need_gpu();
    void *library = dlopen("libcublas.so.13", RTLD_NOW);
    if (library == nullptr) SKIP("there is no cuBLAS");
    const auto create = reinterpret_cast<int (*)(void **)>(dlsym(library, "cublasCreate_v2"));
    const auto set_stream = reinterpret_cast<int (*)(void *, void *)>(dlsym(library, "cublasSetStream_v2"));
    const auto scale =
        reinterpret_cast<int (*)(void *, int, const float *, void *, int)>(dlsym(library, "cublasSscal_v2"));

    constexpr int side = 256;
    const Array a = constant(SYLVITE_BF16, {side, side}, SYLVITE_DEVICE, 1);
    Array out = constant(SYLVITE_F32, {side, side}, SYLVITE_DEVICE, 1);
    const Stream stream;
    Options options;
    options.stream = stream.handle;
    void *handle = nullptr;
    const float three = 3;
    REQUIRE((create(&handle) == 0 && set_stream(handle, stream.handle) == 0));
    CHECK(scale(handle, side * side, &three, out.tensor().data, 1) == 0);
    linear(a.tensor(), a.tensor(), {}, SYLVITE_IDENTITY, out.tensor(), out.tensor(), options);
    CHECK(scale(handle, side * side, &three, out.tensor().data, 1) == 0);
    CHECK_THAT(out.mismatch(Values(out.size(), (3 + side) * 3)), Equals(""));
}

TEST_ON_BOTH(threads, "threads may call at once") {
    std::array<std::string, 8> faults;
    {
        std::vector<std::jthread> workers;
        workers.reserve(faults.size());
        for (size_t i = 0; i < faults.size(); i++) {
            workers.emplace_back([&, i] {
                const AnyCall call = product_in("bf16", 40 * i + 1, 100, 65);
                for (unsigned seed = 1; seed < 5; seed++) faults.at(i) += verify({call, Data::ordinary, seed}, memory);
            });
        }
    }
    for (const std::string &fault : faults) CHECK_THAT(fault, Equals(""));
}

TEST_CASE("host memory passed as device memory is refused", "[gpu]") {
    need_gpu();
    const Array on_device = constant(SYLVITE_BF16, {2, 2}, SYLVITE_DEVICE, 1);
    std::array<uint16_t, 4> host{};
    CHECK_THROWS_WITH(matmul(on_device.tensor(), on_device.tensor(), {host.data(), SYLVITE_BF16, {2, 2}}),
                      ContainsSubstring("not device memory"));
}

} // namespace
} // namespace sylvite::oracle
