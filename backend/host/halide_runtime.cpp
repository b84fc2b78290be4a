#include "backend/host/halide_runtime.h"

namespace sylvite::backend {
namespace {

class ThroughHalideRuntime : public IRMutator {
public:
    explicit ThroughHalideRuntime(std::string library) : library_(std::move(library)) {}

private:
    using IRMutator::visit;

    Expr visit(const Call *op) override {
        // Halide frees a buffer after its last stand-in, which is before the launch. Its destructor frees it later.
        if (op->name == "halide_device_free" || op->name == "halide_device_and_host_free") return 0;
        if (!op->name.starts_with("sylvite_launch_")) return IRMutator::visit(op);
        std::vector<Expr> arguments = op->args;
        arguments.emplace_back(library_);
        return Call::make(op->type, op->name + "_for_halide", arguments, op->call_type);
    }

    std::string library_;
};

} // namespace

void add_halide_runtime_pass(Pipeline &pipeline, const std::string &library) {
    pipeline.add_custom_lowering_pass(new ThroughHalideRuntime(library));
}

} // namespace sylvite::backend
