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
    define_setting("load_tuning", "(str? path) -> ()", TORCH_BOX(&load_tuning));
    define_setting("set_tuning", "(str text) -> ()", TORCH_BOX(&set_tuning));
    define_setting("start_explaining", "() -> ()", TORCH_BOX(&start_explaining));
    define_setting("finish_explaining", "() -> str", TORCH_BOX(&finish_explaining));
}

[[gnu::constructor]] void define_everything() {
    define_attention();
    define_experts();
    define_inductor();
    define_layers();
    define_narrow_types();
    define_products();
    define_rows();
    define_saved_kernels();
    define_settings();
}

} // namespace

void define_on_devices(const std::string &name, const std::string &signature, BoxedKernel kernel) {
    definitions().def((name + signature).c_str());
    static Library on_cpu(Library::Kind::IMPL, space, "CPU", __FILE__, __LINE__);
    static Library on_cuda(Library::Kind::IMPL, space, "CUDA", __FILE__, __LINE__);
    for (Library *kernels : {&on_cpu, &on_cuda}) kernels->impl(name.c_str(), kernel);
}

void define_setting(const std::string &name, const std::string &signature, BoxedKernel kernel) {
    definitions().def((name + signature).c_str());
    static Library kernels(Library::Kind::IMPL, space, "CompositeExplicitAutograd", __FILE__, __LINE__);
    kernels.impl(name.c_str(), kernel);
}

void define_overloads(const std::string &name, const std::string &parameters, size_t result_count,
                      BoxedKernel allocating, BoxedKernel writing) {
    const std::string results =
        result_count == 1 ? "Tensor" : "(" + join(std::vector<std::string>(result_count, "Tensor")) + ")";
    const std::string head = "(" + parameters + ", bool batch_invariant";
    define_on_devices(name, head + ") -> " + results, allocating);
    define_on_devices(name + ".out", head + ", Tensor(a!)[] out) -> ()", writing);
}

} // namespace sylvite::binding
