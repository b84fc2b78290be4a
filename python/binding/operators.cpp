#include "python/binding/operators.h"

#include <sylvite/tuning.h>

namespace sylvite::binding {
namespace {

using Library = torch::stable::detail::StableLibrary;

constexpr const char *space = "sylvite_kernels";

Library &definitions() {
    static Library library(Library::Kind::DEF, space, "", __FILE__, __LINE__);
    return library;
}

void load_tuning(const std::optional<std::string> &path) {
    check(sylvite_load_tuning(path ? path->c_str() : nullptr));
}

void set_tuning(const std::string &text) {
    check(sylvite_set_tuning(text.data(), text.size()));
}

void start_explaining() {
    if (explanations()) refuse("explain was called from within explain, but must not be nested");
    explanations().emplace();
}

std::string finish_explaining() {
    return join(std::exchange(explanations(), std::nullopt).value(), "\n\n");
}

void define_settings() {
    definitions().def("load_tuning(str? path) -> ()").def("set_tuning(str text) -> ()");
    definitions().def("start_explaining() -> ()").def("finish_explaining() -> str");
    static Library kernels(Library::Kind::IMPL, space, "CompositeExplicitAutograd", __FILE__, __LINE__);
    kernels.impl("load_tuning", TORCH_BOX(&load_tuning)).impl("set_tuning", TORCH_BOX(&set_tuning));
    kernels.impl("start_explaining", TORCH_BOX(&start_explaining));
    kernels.impl("finish_explaining", TORCH_BOX(&finish_explaining));
}

[[gnu::constructor]] void define_everything() {
    define_attention();
    define_experts();
    define_layers();
    define_narrow_types();
    define_products();
    define_rows();
    define_settings();
}

} // namespace

void define_overloads(const std::string &name, const std::string &parameters, size_t result_count,
                      BoxedKernel allocating, BoxedKernel writing) {
    const std::string results =
        result_count == 1 ? "Tensor" : "(" + join(std::vector<std::string>(result_count, "Tensor")) + ")";
    const std::string out = name + ".out", head = "(" + parameters + ", bool batch_invariant";
    definitions().def((name + head + ") -> " + results).c_str());
    definitions().def((out + head + ", Tensor(a!)[] out) -> ()").c_str());
    static Library on_cpu(Library::Kind::IMPL, space, "CPU", __FILE__, __LINE__);
    static Library on_cuda(Library::Kind::IMPL, space, "CUDA", __FILE__, __LINE__);
    for (Library *kernels : {&on_cpu, &on_cuda}) kernels->impl(name.c_str(), allocating).impl(out.c_str(), writing);
}

} // namespace sylvite::binding
