// Puts a checkpoint's tensors on the machine as the kernels take them: joined, padded, and perhaps quantized.
#pragma once
#include "checkpoint.h"
#include "machine.h"

#include <sylvite/sylvite.hpp>

enum class Format { bf16, fp8, fp8_blocks, int4 };

struct Matrix {
    Format format;
    Tensor codes, scales;

    /// Its place in a list that has a kernel for each format.
    [[nodiscard]] size_t kernel() const { return static_cast<size_t>(format); }
};

/// Some rows of a linear layer's weight, and where in a matrix they go.
struct Rows {
    std::string layer;
    int64_t all, place;                       // It has `all` rows, and the first that is taken goes to `place`.
    int64_t first = 0, count = all, step = 1; // Those taken, and how far apart they go.
};

class WeightLoader {
public:
    WeightLoader(Checkpoint &checkpoint, Machine &machine)
        : checkpoint_(checkpoint), machine_(machine), staging_(machine.allocate(SYLVITE_BF16, {1 << 22})) {}

    /// With zeros after its `size` elements, up to `padded`.
    Tensor gain(const std::string &name, int64_t size, int64_t padded) {
        const StoredTensor stored = checkpoint_.take(name + ".weight", {size});
        const Tensor gain = machine_.allocate(SYLVITE_BF16, {padded});
        write_bf16(split(slice(gain, 0, 0, size), 0, size), stored, 0);
        return gain;
    }

    /// Each row has zeros after its `columns`, up to `padded`.
    Tensor table(const std::string &name, int64_t rows, int64_t columns, int64_t padded) {
        const StoredTensor stored = checkpoint_.take(name + ".weight", {rows, columns});
        const Tensor table = machine_.allocate(SYLVITE_BF16, {rows, padded});
        write_bf16(slice(table, 1, 0, columns), stored, 0);
        return table;
    }

    /// Rows that no part fills are zeros. Unless it is stored in FP8, it is converted to `wanted`.
    Matrix matrix(const std::vector<Rows> &parts, int64_t rows, int64_t columns, Format wanted) {
        const auto weight_of = [&](const Rows &part) {
            return checkpoint_.take(part.layer + ".weight", {part.all, columns}, true);
        };
        const bool is_fp8 = weight_of(parts[0]).is_fp8();
        require(!is_fp8 || wanted != Format::int4, parts[0].layer,
                " is in FP8 already, so --quantize int4 can't take it");
        const auto has_blocks = [&](const Rows &part) { return scales_of(part, columns).by_block; };
        const Format format = !is_fp8                                  ? wanted
                              : std::ranges::any_of(parts, has_blocks) ? Format::fp8_blocks
                                                                       : Format::fp8;
        const int64_t groups = format == Format::bf16 ? 0 : format == Format::fp8 ? 1 : round_up(columns, 128) / 128;
        const sylvite_type type = format == Format::bf16   ? SYLVITE_BF16
                                  : format == Format::int4 ? SYLVITE_U8
                                                           : SYLVITE_E4M3;
        const Matrix matrix{format,
                            machine_.allocate(type, {rows, format == Format::int4 ? (columns + 1) / 2 : columns}),
                            machine_.allocate(format == Format::int4 ? SYLVITE_BF16 : SYLVITE_F32, {rows, groups})};

        for (const Rows &part : parts) {
            const StoredTensor stored = weight_of(part);
            require(stored.is_fp8() == is_fp8, part.layer, " and ", parts[0].layer, " must both be in FP8, or neither");
            const Matrix to{format, slice(matrix.codes, 0, part.place, part.count, part.step),
                            slice(matrix.scales, 0, part.place, part.count, part.step)};
            if (is_fp8) {
                machine_.write(to.codes, stored.data + part.first * columns);
                write_scales(to.scales, scales_of(part, columns), part.first);
            } else if (format == Format::bf16) {
                write_bf16(to.codes, stored, part.first);
            } else {
                quantize(to, stored, part.first);
            }
        }
        return matrix;
    }

private:
    struct Scales {
        StoredTensor stored;
        bool by_row, by_block; // Otherwise there is one for the tensor.
    };

    Scales scales_of(const Rows &part, int64_t columns) {
        const std::string name = part.layer + ".weight_scale";
        const StoredTensor stored = checkpoint_.take(checkpoint_.has(name + "_inv") ? name + "_inv" : name, {});
        const Shape &shape = stored.shape, blocks = {round_up(part.all, 128) / 128, round_up(columns, 128) / 128};
        if (shape.empty() || shape == Shape{1} || shape == Shape{1, 1}) return {stored, false, false};
        const bool by_row = shape == Shape{part.all} || shape == Shape{part.all, 1};
        require(by_row || shape == blocks, stored.name, " has the shape ", Json(shape),
                ", but must have one scale, one for each row, or one for each block of 128x128");
        return {stored, by_row, !by_row};
    }

    /// Every row gets scales of its own, since rows are joined and reordered.
    void write_scales(const Tensor &to, const Scales &scales, int64_t first_row) const {
        if (machine_.only_counts()) return;
        const int64_t groups = to.shape[1];
        std::vector<float> values;
        for (int64_t row = first_row; row < first_row + to.shape[0]; row++)
            for (int64_t group = 0; group < groups; group++)
                values.push_back(scales.stored[scales.by_block ? row / 128 * groups + group : scales.by_row ? row : 0]);
        machine_.write(to, values.data());
    }

    void write_bf16(const Tensor &to, const StoredTensor &stored, int64_t first_row) const {
        const int64_t first = first_row * to.shape[1];
        if (stored.type == "BF16" || machine_.only_counts()) return machine_.write(to, stored.data + 2 * first);
        std::vector<uint16_t> rounded(to.shape[1]);
        for (int64_t row = 0; row < to.shape[0]; row++) {
            for (int64_t i = 0; i < to.shape[1]; i++) rounded[i] = to_bf16(stored[first + row * to.shape[1] + i]);
            machine_.write(slice(to, 0, row, 1), rounded.data());
        }
    }

    void quantize(const Matrix &to, const StoredTensor &stored, int64_t first_row) const {
        const int64_t columns = stored.shape[1], at_once = staging_.shape[0] / columns;
        for (int64_t row = 0; row < to.codes.shape[0] && !machine_.only_counts(); row += at_once) {
            const int64_t count = std::min(at_once, to.codes.shape[0] - row);
            const Tensor values = split(slice(staging_, 0, 0, count * columns), 0, columns);
            const Tensor codes = slice(to.codes, 0, row, count), scales = slice(to.scales, 0, row, count);
            write_bf16(values, stored, first_row + row);
            if (to.format == Format::fp8) sylvite::quantize(values, SYLVITE_BY_ROW, codes, scales, machine_.options);
            if (to.format == Format::int4) sylvite::quantize_4bit(values, {codes, scales, {}, 128}, machine_.options);
        }
    }

    Checkpoint &checkpoint_;
    Machine &machine_;
    Tensor staging_;
};
