// A dense layer's products, each with all that follows it up to the next.
#include "schedules.h"

#include <numbers>

/// A product of the normalised residual stream.
template <class Derived>
class OfStream : public Generator<Derived> { // NOLINT(bugprone-crtp-constructor-accessibility)
public:
    GeneratorParam<Format> format{"format", Format::bf16, formats};
    GeneratorInput<Buffer<bfloat16_t, 2>> gained{"gained"};
    GeneratorInput<Buffer<float, 2>> squares{"squares"};
    GeneratorInput<float> eps{"eps"};

    void configure() { weight.declare(*this, "weight"); }

protected:
    /// By the weight's rows from `first` on.
    Func project(const Expr &first = 0) {
        const Expr width = gained.dim(0).extent();
        const RDom k(0, width);
        if (!factor.defined()) factor = inverse_rms(squares, width, eps, this->get_target());
        Func scaled;
        product = Func("product");
        product(n, m) += wide(gained(k, m)) * weight(k, first + n);
        scaled(n, m) = product(n, m) * factor(m);
        return scaled;
    }

    void schedule_as(const Func &sum, Epilogue epilogue) {
        schedule_product(sylvite::Schedule(this->get_pipeline()), sum, format, epilogue, gained.dim(1).extent());
    }

    Var n{"n"}, m{"m"};
    Weight weight;
    Func product, factor;
};

/// Of an angle in turns, to within 1e-5, by the series of half of it. cos() and sin() take several times as long.
inline std::pair<Expr, Expr> cosine_and_sine(const Expr &turns) {
    const Expr half = (turns - floor(turns + 0.5F)) * std::numbers::pi_v<float>, square = -half * half;
    Expr cosine = 1.0F / 3628800, sine = 1.0F / 362880;
    for (const float factorial : {40320, 720, 24, 2, 1}) cosine = cosine * square + 1 / factorial;
    for (const float factorial : {5040, 120, 6, 1}) sine = sine * square + 1 / factorial;
    return {2 * cosine * cosine - 1, 2 * half * sine * cosine};
}

/// Queries, keys and values, rotated by their tokens' positions. Keys and values also go to their slots in the cache.
/// The rows that rotate together are neighbours in the weight, and values have a frequency of 0.
class Qkv : public OfStream<Qkv> {
public:
    GeneratorParam<bool> normalises_heads{"normalises_heads", false}; // Each is then padded to 128.
    Input<Buffer<int, 1>> positions{"positions"}, slots{"slots"};
    Input<Buffer<float, 1>> frequencies{"frequencies"}, head_gains{"head_gains"};
    Input<int> head_size{"head_size"};
    Output<Buffer<bfloat16_t, 2>> qkv{"qkv"}, cache{"cache"};

    void generate() {
        const Func projected = project();
        const Expr cached = cache.dim(0).extent(), first_key = weight.rows() - cached;
        Func with_gain, rotated;
        with_gain(n, m) = normalises_heads ? projected(n, m) * head_gains(n) : projected(n, m);
        const Expr real = with_gain(n / 2 * 2, m), imaginary = with_gain(n / 2 * 2 + 1, m);
        const auto [cosine, sine] = cosine_and_sine(positions(m) * frequencies(n / 2));
        Expr value = select(n % 2 == 0, real * cosine - imaginary * sine, real * sine + imaginary * cosine);
        if (normalises_heads) {
            constexpr int head = 128;
            const RDom r(0, head);
            Func mean_square;
            mean_square(n, m) = sum(projected(n * head + r, m) * projected(n * head + r, m)) / head_size;
            value *= select(n < first_key + cached / 2, 1 / sqrt(mean_square(n / head, m) + eps), 1.0F);
        }
        rotated(n, m) = bf16(value);
        qkv(n, m) = rotated(n, m);

        const RDom each(first_key, cached, 0, gained.dim(1).extent());
        cache(n, m) = undef<bfloat16_t>();
        cache(each.x - first_key, clamp(slots(each.y), 0, cache.dim(1).extent() - 1)) = rotated(each.x, each.y);
    }

    void schedule() {
        cache.update().allow_race_conditions(); // No two tokens have one slot.
        schedule_as(product, normalises_heads ? Epilogue::normalised_rotary : Epilogue::rotary);
    }
};

/// SwiGLU. The weight has the gate's rows, and then as many more.
class Gated : public OfStream<Gated> {
public:
    Output<Buffer<bfloat16_t, 2>> hidden{"hidden"};

    void generate() {
        const Func gate = project(), up = project(weight.rows() / 2);
        hidden(n, m) = bf16(gate(n, m) / (1 + exp(-gate(n, m))) * up(n, m));
    }
    void schedule() { schedule_as(hidden, Epilogue::pointwise); }
};

/// For the next token, or for the choice of experts.
class Logits : public OfStream<Logits> {
public:
    Output<Buffer<float, 2>> logits{"logits"};

    void generate() { logits(n, m) = project()(n, m); }
    void schedule() { schedule_as(product, Epilogue::pointwise); }
};

/// Adds a product to the residual stream.
class Residual : public Generator<Residual> {
public:
    GeneratorParam<Format> format{"format", Format::bf16, formats};
    Input<Buffer<bfloat16_t, 2>> x{"x"}, before{"before"};

    void configure() {
        weight.declare(*this, "weight");
        outputs.declare(*this);
    }

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, x.dim(0).extent());
        Func after;
        product(n, m) += wide(x(k, m)) * weight(k, n);
        after(n, m) = wide(before(n, m)) + product(n, m);
        outputs.define(after);
    }
    void schedule() {
        schedule_product(sylvite::Schedule(get_pipeline()), product, format, Epilogue::residual, x.dim(1).extent());
    }

private:
    Weight weight;
    StreamOutputs outputs;
    Func product{"product"};
};

HALIDE_REGISTER_GENERATOR(Qkv, qkv)
HALIDE_REGISTER_GENERATOR(Gated, gated)
HALIDE_REGISTER_GENERATOR(Logits, logits)
HALIDE_REGISTER_GENERATOR(Residual, residual)
