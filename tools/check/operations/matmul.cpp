#include "tools/check/product.h"

namespace sylvite::oracle {
namespace {

struct Matmul : Product {
    std::vector<int64_t> batch; // Along the axes x and y.
    bool shares_b = false;      // Among the batches.

    [[nodiscard]] std::string name() const override { return "matmul"; }
    [[nodiscard]] int64_t extent(char axis) const override {
        return axis >= 'x' ? batch.at(axis - 'x') : Product::extent(axis);
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const std::string batches("xy", batch.size());
        const Tensor a = t.add("a", Role::input, a_type, batches + "mk", a_layout);
        const Tensor b = t.add("b", Role::input, b_type, shares_b ? "nk" : batches + "nk", b_layout).transposed();
        const Tensor out = t.add("out", Role::output, out_type, batches + "mn", out_layout);
        return [=](const Options &options) { matmul(a, b, out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const std::span<const double> a = in["a"], b = in["b"];
        int64_t batches = 1;
        for (const int64_t size : batch) batches *= size;
        Values sums;
        for (int64_t i = 0; i < batches; i++) {
            const Values one =
                product_of(a.subspan(i * m * k, m * k), b.subspan(shares_b ? 0 : i * n * k, n * k), m, n);
            sums.insert(sums.end(), one.begin(), one.end());
        }
        return {{"out", epilogue(sums)}};
    }

    void resize(int64_t rows, int64_t columns, int64_t depth, Random &random) override {
        Product::resize(rows, columns, depth, random);
        if (m * n * k >= 1 << 23) return;
        batch = random.one_of<std::vector<int64_t>>({{}, {}, {3}, {2, 2}});
        shares_b = random.coin();
    }
};

} // namespace

void describe_matmul(Catalog &catalog) {
    for (const sylvite_type type : halves) {
        catalog.add_calls(all_in<Matmul>(type).with(&Matmul::out_type, floats));
        catalog.add_mode(sylvite_type_name(type), all_in<Matmul>(type).all[0]);
    }
}

} // namespace sylvite::oracle
