#include "backend/host/standalone.h"

#include "backend/algorithm/buffers.h"
#include "backend/support/system.h"

#include <regex>

namespace sylvite::backend {
namespace {

/// `{i}` is argument i of Halide's error function; `{i:axis}` is a dimension of the buffer that argument 0 names.
const std::map<std::string, std::string> &messages() {
    static const std::map<std::string, std::string> all = {
        {"access_out_of_bounds", "{0} is too small: indices {2} to {3} of its dimension {1:axis} are needed, and it "
                                 "has {4} to {5}"},
        {"constraint_violated", "{0} is {1}, but must equal {2}, which is {3}"},
        {"constraints_make_required_region_smaller",
         "{0} is too small: indices {4} to {5} of its dimension {1:axis} are needed, and it may only have {2} to {3}"},
        {"explicit_bounds_too_small", "{1} is bounded to {2} to {3} along {0}, but {4} to {5} is needed"},
        {"buffer_allocation_too_large", "{0} spans {1} elements, but at most {2} are supported"},
        {"buffer_extents_too_large", "{0} has {1} elements, but at most {2} are supported"},
        {"param_too_small", "{0} is {1}, but must be at least {2}"},
        {"param_too_large", "{0} is {1}, but must be at most {2}"},
        {"requirement_failed", "{1}"},
    };
    return all;
}

Expr user_context() {
    return Call::make(type_of<void *>(), Call::get_user_context, {}, Call::PureIntrinsic);
}

Expr rejection(const std::vector<Expr> &parts) {
    const Expr message = Call::make(type_of<const char *>(), Call::stringify, parts, Call::PureIntrinsic);
    return Call::make(Int(32), "sylvite_reject_arguments", {user_context(), message}, Call::Extern);
}

class Standalone : public IRMutator {
public:
    explicit Standalone(std::map<std::string, int> ranks) : ranks_(std::move(ranks)) {}

    using IRMutator::mutate;
    Stmt mutate(const Stmt &s) override {
        if (in_body_) return IRMutator::mutate(s);
        const ScopedValue<bool> inside(in_body_, true);
        Stmt body = IRMutator::mutate(s);
        const Expr nothing = make_zero(Int(64));
        for (const std::string &name : reused_)
            body =
                LetStmt::make(name, Call::make(Handle(), Call::make_struct, {nothing, nothing}, Call::Intrinsic), body);
        return body;
    }

private:
    using IRMutator::visit;

    Stmt visit(const For *op) override {
        const ScopedValue<std::optional<bool>> loops(is_in_serial_loops_,
                                                     is_in_serial_loops_.value_or(true) && !op->is_parallel());
        return IRMutator::visit(op);
    }

    /// Each turn of a loop takes over the memory of the turn before, since none is freed until the call ends.
    Expr allocation(const Expr &buffer) {
        const auto *descriptor = buffer.as<Variable>();
        if (!is_in_serial_loops_.value_or(false) || descriptor == nullptr)
            return Call::make(Int(32), "sylvite_allocate_intermediate", {user_context(), buffer}, Call::Extern);
        const Expr last = variable(*reused_.insert(descriptor->name + ".last_allocation").first, Handle());
        return Call::make(Int(32), "sylvite_reuse_intermediate", {user_context(), buffer, last}, Call::Extern);
    }

    Expr visit(const Call *op) override {
        constexpr std::string_view error_prefix = "halide_error_";
        if (op->name.starts_with(error_prefix)) return failure(op->name.substr(error_prefix.size()), op->args);
        if (op->name == "halide_copy_to_device" || op->name == "halide_device_malloc") return allocation(op->args[0]);
        if (op->name == "halide_cuda_device_interface") return make_zero(op->type);
        // Intermediates are freed together, when the call ends.
        if (op->name == "halide_device_free") return 0;
        if (op->is_intrinsic(Call::register_destructor) &&
            op->args[0].as<StringImm>()->value.starts_with("halide_device_"))
            return make_zero(op->type);
        if (op->name == "halide_copy_to_host" || op->name == "halide_device_and_host_malloc")
            refuse("in the GPU pipeline, the host uses ", quoted(op->args[0]),
                   "; give each Func that reads or writes it a GPU schedule");
        require(
            !op->is_extern() || !op->name.starts_with("halide_"), "the pipeline calls `", op->name,
            "`, but a Sylvite library has no Halide runtime; remove what needs it (print, tracing, async or memoize)");
        return IRMutator::visit(op);
    }

    /// The device memory behind a Func that a kernel stores in MemoryType::Heap is one more intermediate.
    Stmt visit(const Allocate *op) override {
        if (!op->free_function.starts_with("halide_device_")) return IRMutator::visit(op);
        in_heap_.insert(op->name);
        return LetStmt::make(op->name, mutate(op->new_expr), mutate(op->body));
    }
    Stmt visit(const Free *op) override { return in_heap_.contains(op->name) ? Evaluate::make(0) : op; }

    /// Halide takes an `undef` stage to run on the host. A real use there is refused above.
    Stmt visit(const AssertStmt *op) override {
        const auto *error = op->message.as<Call>();
        return error != nullptr && error->name == "halide_error_host_is_null" ? Evaluate::make(0)
                                                                              : IRMutator::visit(op);
    }

    Stmt visit(const Fork *) override { refuse("a Sylvite library can't run async() Funcs; remove that directive"); }

    /// Halide counts dimensions from the innermost, and callers from the outermost.
    [[nodiscard]] int axis(const std::string &buffer, int dimension) const {
        const auto found = ranks_.find(buffer);
        return found == ranks_.end() ? dimension : found->second - 1 - dimension;
    }

    [[nodiscard]] std::string in_callers_terms(const std::string &halide_text) const {
        static const std::regex decoration(R"(^(Input|Output) buffer |\.constrained|\.required)");
        static const std::regex field(R"((\w+)\.(extent|stride)\.([0-9]+))");
        std::string rest = std::regex_replace(plain_name(halide_text), decoration, ""), text;
        for (std::smatch found; std::regex_search(rest, found, field); rest = found.suffix())
            text += concat(found.prefix(), found[1], found[2] == "extent" ? ".shape[" : ".strides[",
                           axis(found[1], std::stoi(found[3])), "]");
        return text + rest;
    }

    void append(std::vector<Expr> &parts, const Expr &argument) {
        if (const auto *text = argument.as<StringImm>()) {
            parts.emplace_back(in_callers_terms(text->value));
        } else if (const Call *nested = Call::as_intrinsic(argument, {Call::stringify})) {
            for (const Expr &part : nested->args) append(parts, part);
        } else {
            parts.push_back(mutate(argument));
        }
    }

    Expr failure(const std::string &kind, const std::vector<Expr> &args) {
        static const std::regex placeholder(R"(\{([0-9])(:axis)?\})");
        const auto known =
            std::ranges::find_if(messages(), [&](const auto &entry) { return kind.starts_with(entry.first); });
        std::string rest = known != messages().end() ? known->second : "the pipeline's check `" + kind + "` failed";
        if (known == messages().end() && !args.empty() && args[0].as<StringImm>() != nullptr) rest += " for {0}";
        if (kind == "constraint_violated" && std::isdigit(args[2].as<StringImm>()->value[0]) != 0)
            rest = "{0} is {1}, but must be {3}";

        std::vector<Expr> parts;
        for (std::smatch found; std::regex_search(rest, found, placeholder); rest = found.suffix()) {
            parts.emplace_back(found.prefix().str());
            const Expr &argument = args.at(std::stoi(found[1]));
            if (found[2].matched) {
                const std::string buffer = in_callers_terms(args[0].as<StringImm>()->value);
                parts.emplace_back(axis(buffer, static_cast<int>(as_const_int(argument).value_or(0))));
            } else {
                append(parts, argument);
            }
        }
        parts.emplace_back(rest);
        Expr plain = rejection(parts);
        if (kind != "access_out_of_bounds" || !args[0].as<StringImm>()->value.starts_with("Input")) return plain;
        parts.emplace_back("; to read before its first element, the generator must give it a boundary condition, or "
                           "declare its first index or the output's with set_min()");
        const Expr is_read_before = mutate(args[2]) < mutate(args[4]);
        return Call::make(Int(32), Call::if_then_else, {is_read_before, rejection(parts), plain}, Call::PureIntrinsic);
    }

    std::map<std::string, int> ranks_;
    Names in_heap_, reused_;
    bool in_body_ = false;
    std::optional<bool> is_in_serial_loops_; // Nothing, outside all loops.
};

} // namespace

void add_standalone_pass(Pipeline &pipeline, const std::map<std::string, int> &ranks) {
    pipeline.add_custom_lowering_pass(new Standalone(ranks));
}

void rename_runtime_symbols(const std::string &objcopy, const std::filesystem::path &object) {
    std::vector<std::string> command{objcopy};
    for (const char *name : {"malloc", "free", "do_par_for", "error_out_of_memory", "error_buffer_allocation_too_large",
                             "string_to_string", "int64_to_string", "uint64_to_string", "double_to_string"})
        command.push_back(concat("--redefine-sym=halide_", name, "=sylvite_host_", name));
    command.push_back(object);
    run_program(command);
}

} // namespace sylvite::backend
