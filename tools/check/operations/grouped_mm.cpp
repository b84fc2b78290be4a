#include "abi/text.h"
#include "tools/check/product.h"

#include <algorithm>

namespace sylvite::oracle {
namespace {

enum class Cut { rows, columns, depth, nothing };

/// It has the axis g too, for its groups.
struct GroupedMm : Product {
    Cut cut = Cut::rows;
    int64_t groups = 3;

    [[nodiscard]] std::string name() const override { return concat("grouped_mm", fast_accum ? ", fast" : ""); }
    [[nodiscard]] int64_t extent(char axis) const override { return axis == 'g' ? groups : Product::extent(axis); }
    void draw_extras(Random &random) override { fast_accum = is_fp8() && random.coin(); }

    /// `rows` are the kernel's, for one group or for all. Over 1024 of them are grouped by a kernel of their own.
    void resize(int64_t rows, int64_t columns, int64_t depth, Random &random) override {
        groups = random.one_of<int64_t>({1, 2, 3, 7});
        const bool is_small = columns * depth < 200'000;
        if (!is_small) groups = std::min<int64_t>(groups, 2);
        if (cut == Cut::depth && random.coin()) depth *= groups;
        if (!has_product_for_each() && is_small)
            rows = rows * (random.coin() ? groups : 1) + (rows > 3 && random.one_in(5) ? 1024 : 0);
        if (cut == Cut::columns) std::swap(rows, columns);
        Product::resize(rows, columns, depth, random);
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const auto with_groups = [](bool has_them, const std::string &axes) { return has_them ? "g" + axes : axes; };
        const auto scales = [&](const char *name, Scale scale, bool is_stack, char rows) {
            return t.add_if(scale != Scale::none, name, Role::scales, SYLVITE_F32,
                            with_groups(is_stack || cut == Cut::depth, scale_axes(scale, rows, 'k')), side_layout);
        };
        const Tensor a = t.add("a", Role::input, a_type, with_groups(a_is_stack(), "mk"), a_layout),
                     b = t.add("b", Role::input, a_type, with_groups(b_is_stack(), "nk"), b_layout).transposed(),
                     out = t.add("out", Role::output, out_type, with_groups(has_product_for_each(), "mn"), out_layout);
        const OptionalTensor offs = t.add_if(cut != Cut::nothing, "offs", Role::indices, SYLVITE_I32, "g", side_layout);
        if (!is_fp8()) return [=](const Options &options) { grouped_mm(a, b, offs, out, options); };
        const OptionalTensor of_a = scales("scale_a", scale_a, a_is_stack(), 'm');
        OptionalTensor of_b = scales("scale_b", scale_b, b_is_stack(), 'n');
        if (of_b) of_b = of_b->transposed();
        return [=, fast = fast_accum](const Options &options) {
            scaled_grouped_mm(a, b, of_a, of_b, offs, out, {fast}, options);
        };
    }

    /// Groups may be empty or even, and the last may end early, or past the end.
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        InputValues in = Product::draw_inputs(data, random);
        if (cut == Cut::nothing) return in;
        const int64_t length = cut == Cut::rows ? m : cut == Cut::columns ? n : k;
        const bool is_even = random.one_in(4);
        Values &offs = in["offs"];
        for (int64_t g = 1; g <= groups; g++) {
            const int64_t end = is_even ? length / groups * g : random.below(length + 1);
            offs.push_back(g > 1 && random.one_in(6) ? offs.back() : static_cast<double>(end));
        }
        std::ranges::sort(offs);
        offs.back() =
            random.one_of<double>({offs.back(), static_cast<double>(length), static_cast<double>(length), INT32_MAX});
        return in;
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        Values sums((has_product_for_each() ? groups : 1) * m * n);
        for (int64_t g = 0; g < groups; g++) {
            const auto share = [&](Cut along, int64_t length) {
                const auto end_of = [&](int64_t group) {
                    return group < 0 ? 0 : std::min(static_cast<int64_t>(in["offs"][group]), length);
                };
                return cut == along ? Interval{end_of(g - 1), end_of(g)} : Interval{0, length};
            };
            const Interval rows = share(Cut::rows, m), columns = share(Cut::columns, n), depth = share(Cut::depth, k);
            const Values product = product_of(part_of(scaled(in, "a", scale_a, m, g, a_is_stack()), rows, depth),
                                              part_of(scaled(in, "b", scale_b, n, g, b_is_stack()), columns, depth),
                                              rows.size(), columns.size());
            for (int64_t row = 0; row < rows.size(); row++)
                std::copy_n(product.data() + row * columns.size(), columns.size(),
                            sums.data() + ((has_product_for_each() ? g * m : 0) + rows.begin + row) * n +
                                columns.begin);
        }
        return {{"out", epilogue(sums)}};
    }

    [[nodiscard]] bool has_legal_scales() const {
        const Scale of_stack = cut == Cut::rows ? scale_b : scale_a;
        return std::max(scale_a, scale_b) <= Scale::row ||
               (!has_product_for_each() && of_stack != Scale::row && of_stack != Scale::block_1x128);
    }

private:
    struct Interval {
        int64_t begin, end;
        [[nodiscard]] int64_t size() const { return end - begin; }
    };

    [[nodiscard]] bool is_fp8() const { return a_type == SYLVITE_E4M3; }
    [[nodiscard]] bool a_is_stack() const { return cut == Cut::columns || cut == Cut::nothing; }
    [[nodiscard]] bool b_is_stack() const { return cut == Cut::rows || cut == Cut::nothing; }
    [[nodiscard]] bool has_product_for_each() const { return a_is_stack() == b_is_stack(); }

    /// The matrix that group `g` sees, times its scales.
    [[nodiscard]] Values scaled(InputValues &in, const std::string &name, Scale scale, int64_t rows, int64_t g,
                                bool is_stack) const {
        const auto first = in[name].begin() + (is_stack ? g * rows * k : 0);
        Values matrix(first, first + rows * k);
        const Values &scales = in["scale_" + name];
        const int64_t skipped = is_stack || cut == Cut::depth ? g * std::ssize(scales) / groups : 0;
        for_each_scaled(scale, rows, k, [&](int64_t i, int64_t index) { matrix[i] *= scales[skipped + index]; });
        return matrix;
    }

    [[nodiscard]] Values part_of(const Values &matrix, Interval rows, Interval depth) const {
        Values part;
        for (int64_t row = rows.begin; row < rows.end; row++)
            part.insert(part.end(), matrix.begin() + row * k + depth.begin, matrix.begin() + row * k + depth.end);
        return part;
    }
};

} // namespace

void describe_grouped_mm(Catalog &catalog) {
    const std::vector cuts = {Cut::rows, Cut::columns, Cut::depth, Cut::nothing};
    for (const sylvite_type type : halves) catalog.add_calls(all_in<GroupedMm>(type).with(&GroupedMm::cut, cuts));
    Combinations<GroupedMm> scaled =
        every_scaling<GroupedMm>().with(&GroupedMm::out_type, halves).with(&GroupedMm::cut, cuts);
    std::erase_if(scaled.all, [](const GroupedMm &call) {
        return call.a_type != SYLVITE_E4M3 || call.b_type != SYLVITE_E4M3 || !call.has_legal_scales();
    });
    catalog.add_calls(scaled);
}

} // namespace sylvite::oracle
