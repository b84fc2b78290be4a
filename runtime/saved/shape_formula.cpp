#include "runtime/saved/shape_formula.h"

#include "runtime/tensor.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace sylvite::runtime {
namespace {

/// It holds any size exactly, and can't overflow.
using Value = long double;

Value integer_in(const sylvite_tensor &scalar) {
    switch (scalar.type) {
    case SYLVITE_I8: return *static_cast<const int8_t *>(scalar.data);
    case SYLVITE_I16: return *static_cast<const int16_t *>(scalar.data);
    case SYLVITE_I32: return *static_cast<const int32_t *>(scalar.data);
    case SYLVITE_I64: return *static_cast<const int64_t *>(scalar.data);
    case SYLVITE_U16: return *static_cast<const uint16_t *>(scalar.data);
    case SYLVITE_U32: return *static_cast<const uint32_t *>(scalar.data);
    case SYLVITE_U64: return *static_cast<const uint64_t *>(scalar.data);
    default: return *static_cast<const uint8_t *>(scalar.data);
    }
}

Value operate(std::string_view operation, Value a, Value b) {
    if (operation == "+") return a + b;
    if (operation == "-") return a - b;
    if (operation == "*") return a * b;
    if (operation == "min") return std::min(a, b);
    if (operation == "max") return std::max(a, b);
    if (b == 0) return 0;
    return operation == "/" ? std::floor(a / b) : a - b * std::floor(a / b);
}

Value evaluate_size(std::string_view formula, const sylvite_tensor *const *inputs) {
    std::vector<Value> stack;
    for (size_t start = 0, end = 0; start < formula.size(); start = end + 1) {
        end = std::min(formula.find(' ', start), formula.size());
        const std::string_view word = formula.substr(start, end - start);
        if (word[0] == '#') {
            char *after = nullptr;
            const sylvite_tensor &input = *inputs[std::strtol(&word[1], &after, 10)];
            stack.push_back(*after == '.' ? input.shape[after[1] - '0'] : integer_in(input));
        } else if (std::isdigit(word.back()) != 0) {
            stack.push_back(std::strtoll(&word[0], nullptr, 10));
        } else {
            const Value b = stack.back();
            stack.pop_back();
            stack.back() = operate(word, stack.back(), b);
        }
    }
    return stack.back();
}

} // namespace

std::array<int64_t, SYLVITE_MAX_RANK> evaluate_shape(const abi::ArgumentInfo &output,
                                                     const sylvite_tensor *const *inputs) {
    std::array<int64_t, SYLVITE_MAX_RANK> shape{};
    std::string_view rest = output.shape;
    for (int d = 0; d < output.rank; d++) {
        const std::string_view formula = rest.substr(0, rest.find(','));
        rest.remove_prefix(std::min(formula.size() + 1, rest.size()));
        if (formula == "?")
            fail(SYLVITE_UNSUPPORTED, output.name, ".shape[", d,
                 "] does not follow from the inputs; declare it in the ", "generator, with output_buffer().dim(",
                 output.rank - 1 - d, ").set_extent(), or make the output yourself");
        const Value size = evaluate_size(formula, inputs);
        require(size >= 0 && size <= largest_extent, "these inputs make ", output.name, ".shape[", d, "] ", size,
                ", but it must be from 0 to ", largest_extent);
        shape.at(d) = static_cast<int64_t>(size);
    }
    return shape;
}

} // namespace sylvite::runtime
