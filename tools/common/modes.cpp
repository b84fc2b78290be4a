#include "tools/common/modes.h"

#include "abi/text.h"
#include "tools/check/product.h"
#include "tools/check/rows.h"

#include <algorithm>
#include <array>

namespace sylvite::tools {
namespace {

sylvite_type float_type(const CommandLine &line, const std::string &option) {
    for (sylvite_type type = SYLVITE_BF16; type <= SYLVITE_E5M2; type++)
        if (line.text(option) == sylvite_type_name(type)) return type;
    throw std::invalid_argument(
        concat("--", option, " is \"", line.text(option), "\", but must be bf16, f16, f32, e4m3 or e5m2"));
}

template <class Kind>
std::string names_of_modes() {
    std::vector<std::string> names;
    for (const oracle::Mode &mode : oracle::catalog().modes)
        if (mode.call.as<Kind>() != nullptr) names.push_back(mode.name);
    return join(names);
}

void set_up_product(oracle::Product &p, const std::string &mode, const Shape &shape, const CommandLine &line,
                    const oracle::Layout &dense) {
    std::tie(p.m, p.n, p.k) = std::tuple(shape.m, p.is_gated() ? shape.n / 2 : shape.n, shape.k);
    if (p.is_gated() && shape.n % 2 != 0)
        throw std::invalid_argument(concat("the shape is ", shape.text(), ", but in the mode ", mode,
                                           " N counts the gate and the up projection, so it must be even"));

    const std::string layout = line.text("layout", "mk,nk");
    if (!std::ranges::count(std::array{"mk,nk", "mk,kn", "km,nk", "km,kn"}, layout))
        throw std::invalid_argument(
            concat("--layout is \"", layout, "\", but must be mk or km, a comma, and nk or kn"));
    p.a_layout = p.b_layout = p.out_layout = dense;
    p.side_layout.align = 1;
    p.a_layout.transposed = layout.starts_with("km");
    p.b_layout.transposed = layout.ends_with("kn");
    if (line.has("out")) p.out_type = float_type(line, "out");
    if (p.bias_type != 0) p.bias_type = p.out_type;
}

} // namespace

std::string list_modes() {
    return concat("For MxNxK: ", names_of_modes<oracle::Product>(),
                  ".\nIn the gated modes, N counts the gate and the up projection.\nFor RxC: ",
                  names_of_modes<oracle::RowCall>(), ".");
}

bool is_row_mode(const std::string &mode) {
    if (std::ranges::count(oracle::catalog().modes, mode, &oracle::Mode::name) == 0)
        throw std::invalid_argument(concat("--mode is \"", mode, "\", which is no mode.\n", list_modes()));
    return oracle::catalog().mode(mode).as<oracle::RowCall>() != nullptr;
}

oracle::AnyCall call_in_mode(const std::string &mode, const Shape &shape, const CommandLine &line) {
    if (is_row_mode(mode) == shape.is_product())
        throw std::invalid_argument(concat("the shape is ", shape.text(), ", but the mode ", mode, " needs ",
                                           shape.is_product() ? "RxC" : "MxNxK"));
    oracle::AnyCall call = oracle::catalog().mode(mode);
    const oracle::Layout dense{.align = 1, .offset = line.has("misalign") ? 1 : 0};
    if (auto *product = call.as<oracle::Product>()) set_up_product(*product, mode, shape, line, dense);
    if (auto *rows = call.as<oracle::RowCall>()) {
        std::tie(rows->rows, rows->columns) = std::pair(shape.m, shape.n);
        rows->layout = rows->out_layout = dense;
        if (line.has("type")) rows->type = float_type(line, "type");
    }
    return call;
}

std::vector<Run> runs_for(const std::vector<Shape> &shapes, const CommandLine &line) {
    std::vector<Run> runs;
    for (const std::string &mode : line.list("mode", "bf16")) {
        for (const Shape &shape : shapes) {
            if (shape.is_product() == is_row_mode(mode) && line.operands.empty()) continue;
            call_in_mode(mode, shape, line);
            runs.push_back({shape, mode});
        }
    }
    if (runs.empty()) throw std::invalid_argument("no shape suits --mode");
    return runs;
}

void call_on_imaginary_data(const Run &run, const CommandLine &line, const Options &options) {
    oracle::BoundCall(*call_in_mode(run.mode, run.shape, line)).launch(options);
}

std::vector<Shape> given_shapes(const CommandLine &line) {
    std::vector<Shape> shapes;
    if (line.has("shapes")) shapes = read_shape_list(line.text("shapes"));
    for (const std::string &operand : line.operands) shapes.push_back(parse_shape(operand));
    return shapes;
}

} // namespace sylvite::tools
