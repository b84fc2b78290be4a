#include "backend/routes/loops/statements.h"

#include "backend/algorithm/buffers.h"
#include "backend/printing/scalar.h"
#include "backend/routes/loops/expressions.h"

namespace sylvite::backend {
namespace {

class StatementPrinter : public IRVisitor {
public:
    explicit StatementPrinter(Arguments &arguments) : arguments_(arguments), printer_(arguments, code_) {}

    LoopNest print(const Stmt &loops) {
        code_.open();
        loops.accept(this);
        code_.close();

        std::vector<std::string> parameters = {"const Arguments &args"}, values = {"args"};
        for (const GlobalBuffer &buffer : printer_.buffers) {
            // No output overlaps another buffer. But across a barrier, other threads write through the same pointer.
            const bool is_written = written_.contains(buffer.name), is_restricted = !is_written || !has_barrier_;
            parameters.push_back(concat(is_written ? "" : "const ", type_name(buffer.element), " *",
                                        is_restricted ? "__restrict__ " : "", buffer.parameter));
            const Expr address = device_address(buffer.name);
            values.push_back(is_written ? arguments_.pointer(buffer.name, buffer.element, address)
                                        : concat("memory.at<", type_name(buffer.element), ">(",
                                                 arguments_.scalar(buffer.name + "_address", address), ")"));
        }
        Code source;
        source.line("INLINE void loop_nest(", join(parameters), ") ", code_.text());
        source.open("INLINE void run_loops(const u8 *null, const Arguments &args)");
        source.line("[[maybe_unused]] const ReadOnlyMemory memory = follow_previous_kernel<", std::boolalpha,
                    writes_output_, ">(null, ", arguments_.scalar("zero", 0), ");");
        source.line("loop_nest(", join(values), ");");
        source.close();
        nest_.source = source.text();
        return nest_;
    }

private:
    using IRVisitor::visit;

    /// A size that the launch needs, with the kernel's own Lets put back.
    [[nodiscard]] Expr for_host(Expr size, const std::string &what) const {
        for (auto let = lets_.rbegin(); let != lets_.rend(); ++let)
            if (expr_uses_var(size, (*let)->name)) size = Let::make((*let)->name, (*let)->value, size);
        require(!expr_uses_vars(size, printer_.variables), what,
                " varies from block to block; give it a constant bound");
        return size;
    }

    void print_gpu_loop(const For *op) {
        static const std::array<std::string, 3> axes = {"x", "y", "z"};
        const bool is_block = op->for_type == ForType::GPUBlock;
        const auto *axis =
            std::ranges::find_if(axes, [&](const std::string &name) { return op->name.ends_with("_id_" + name); });
        require(axis != axes.end(), "the loop `", op->name, "` is not over blocks or threads");
        (is_block ? nest_.blocks : nest_.threads).at(axis - axes.begin()) =
            for_host(op->extent, "the extent of `" + op->name + "`");
        const std::string first = is_const_zero(op->min) ? "" : printer_.print(op->min) + " + ";
        const ScopedBinding<std::string> binding(
            printer_.variables, op->name, concat("i32(", first, is_block ? "blockIdx." : "threadIdx.", *axis, ")"));
        op->body.accept(this);
    }

    void visit(const For *op) override {
        if (is_gpu(op->for_type)) {
            print_gpu_loop(op);
            return;
        }
        require(op->for_type == ForType::Serial, "the loop `", plain_name(op->name), "` is ", op->for_type,
                " inside a kernel; use gpu_threads()");
        const std::string first = printer_.print(op->min),
                          end = printer_.declare(simplify(op->min + op->extent), "end");
        const std::string name = code_.fresh(identifier(op->name));
        const ScopedBinding<std::string> binding(printer_.variables, op->name, name);
        code_.open("for (i32 ", name, " = ", first, "; ", name, " < ", end, "; ", name, "++)");
        op->body.accept(this);
        code_.close();
    }

    void visit(const LetStmt *op) override {
        const std::string name = printer_.declare(op->value, op->name);
        const ScopedBinding<std::string> binding(printer_.variables, op->name,
                                                 op->value.type().is_vector() ? name + "[i]" : name);
        lets_.push_back(op);
        op->body.accept(this);
        lets_.pop_back();
    }

    void visit(const IfThenElse *op) override {
        code_.open("if (", printer_.print(op->condition), ")");
        op->then_case.accept(this);
        if (op->else_case.defined()) {
            code_.open_else();
            op->else_case.accept(this);
        }
        code_.close();
    }

    void visit(const Allocate *op) override {
        require(!op->new_expr.defined(), "`", plain_name(op->name),
                "` has a custom allocation, as memoize() makes; remove it");
        const std::string name = code_.fresh(identifier(op->name));
        if (op->memory_type == MemoryType::GPUShared) {
            Expr bytes = op->type.bytes();
            for (const Expr &extent : op->extents) bytes *= extent;
            code_.line("u8 *const ", name, " = dynamic_shared + ",
                       is_const(nest_.shared_bytes) ? printer_.print(nest_.shared_bytes)
                                                    : arguments_.scalar(name + "_offset", nest_.shared_bytes),
                       ";");
            nest_.shared_bytes =
                simplify(nest_.shared_bytes +
                         (for_host(bytes, "the shared memory of `" + plain_name(op->name) + "`") + 15) / 16 * 16);
        } else {
            const int count = op->constant_allocation_size();
            require(
                count > 0, "`", plain_name(op->name),
                "` is stored in each thread, but its size is not constant; bound it, or store it in MemoryType::Heap");
            code_.line("alignas(16) ", type_name(op->type), " ", name, "[", count * op->type.lanes(), "];");
        }
        const ScopedBinding<std::string> binding(printer_.allocations, op->name, name);
        op->body.accept(this);
    }

    void visit(const Store *op) override {
        writes_output_ |= op->param.defined();
        const Type type = op->value.type();
        const std::string data = printer_.pointer(op->name, type);
        written_.insert(op->name);
        const auto is_own_load = [&](const Expr &e) {
            return e.as<Load>() != nullptr && e.as<Load>()->name == op->name &&
                   graph_equal(e.as<Load>()->index, op->index);
        };
        if (const std::vector<Expr> own = is_atomic_ ? find_outermost(op->value, is_own_load) : std::vector<Expr>();
            !own.empty()) {
            print_atomic_update(op, data, own[0]);
            return;
        }
        const std::string value = printer_.declare(op->value, "value"); // Every lane is read before any is written.
        if (const Expr base = LoweredPrinter::aligned_base(op->index, op->alignment); base.defined()) {
            code_.line("store_vector(", data, " + ", printer_.print(base), ", ", value, ");");
        } else {
            print_guarded(op,
                          concat(data, "[", printer_.print(op->index), "] = ", value, type.is_vector() ? "[i];" : ";"));
        }
    }

    void print_guarded(const Store *op, const std::string &statement) {
        const std::string guard = is_const_one(op->predicate) ? "" : "if (" + printer_.print(op->predicate) + ") ";
        code_.line(LoweredPrinter::for_lanes(op->value.type().lanes(), guard + statement));
    }

    void print_atomic_update(const Store *op, const std::string &data, const Expr &old) {
        const Expr value = graph_substitute(old, variable("atomic.old", old.type()), op->value);
        const ScopedBinding<std::string> binding(printer_.variables, "atomic.old", "old");
        const std::string place = concat(data, " + ", printer_.print(op->index));
        const Expr operation = relaxed(value);
        const auto *sum = operation.as<Add>();
        const Expr term = sum == nullptr                                                     ? Expr()
                          : sum->a.as<Variable>() != nullptr && uses(sum->a, {"atomic.old"}) ? sum->b
                          : sum->b.as<Variable>() != nullptr && uses(sum->b, {"atomic.old"}) ? sum->a
                                                                                             : Expr();
        if (term.defined() && !uses(term, {"atomic.old"}) && old.type().bits() >= 32) {
            print_guarded(op, concat("atomic_add(", place, ", ", printer_.print(term), ");"));
        } else {
            print_guarded(op, concat("atomic_update(", place, ", [&](", type_name(old.type()), " old) { return ",
                                     printer_.print(value), "; });"));
        }
    }

    void visit(const Atomic *op) override {
        require(op->mutex_name.empty(), "the atomic update of `", plain_name(op->producer_name),
                "` needs a mutex, which GPUs lack; update one value, or use rfactor()");
        const ScopedValue<bool> atomic(is_atomic_, true);
        substitute_in_all_lets(op->body).accept(this); // A Let could hide the load of the old value.
    }

    void visit(const Evaluate *op) override {
        if (Call::as_intrinsic(op->value, {Call::gpu_thread_barrier}) != nullptr) {
            code_.line("__syncthreads();");
            has_barrier_ = true;
        } else if (!is_const(op->value) && Call::as_intrinsic(op->value, {Call::prefetch}) == nullptr) {
            printer_.declare(op->value, "unused");
        }
    }

    void visit(const AssertStmt *op) override {
        refuse("Sylvite can't compile the check ", quoted(op->condition), " for the GPU");
    }
    void visit(const Acquire *) override { refuse("Sylvite can't compile async() for the GPU"); }
    void visit(const Fork *) override { refuse("Sylvite can't compile async() for the GPU"); }

    Arguments &arguments_;
    Code code_;
    LoweredPrinter printer_;
    LoopNest nest_;
    std::vector<const LetStmt *> lets_;
    Names written_;
    bool is_atomic_ = false, has_barrier_ = false, writes_output_ = false;
};

} // namespace

LoopNest print_loop_nest(const Stmt &loops, Arguments &arguments) {
    return StatementPrinter(arguments).print(loops);
}

} // namespace sylvite::backend
