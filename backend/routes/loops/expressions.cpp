#include "backend/routes/loops/expressions.h"

#include "backend/printing/scalar.h"

namespace sylvite::backend {
namespace {

constexpr std::string_view warp_shuffle = "llvm.nvvm.shfl.sync.";

std::string lane_of(const std::string &name, Type type) {
    return type.is_vector() ? name + "[i]" : name;
}

/// A positive constant that no shift divides by.
bool is_plain_divisor(const Expr &e) {
    return e.type().element_of() == Int(32) && is_const(e) && e.as<Ramp>() == nullptr && is_positive_const(e) &&
           !is_const_power_of_two_integer(e);
}

} // namespace

std::string LoweredPrinter::for_lanes(int lanes, const std::string &statement) {
    return lanes > 1 ? concat("EACH (i, ", lanes, ") ", statement) : statement;
}

Expr LoweredPrinter::aligned_base(const Expr &index, const ModulusRemainder &alignment) {
    return alignment.modulus > 1 ? index.as<Ramp>()->base : Expr();
}

std::string LoweredPrinter::declare_uninitialised(Type type, const std::string &stem) {
    std::string name = code_.fresh(identifier(stem));
    code_.line(type_name(type), " ", name, type.is_vector() ? concat("[", type.lanes(), "]") : "", ";");
    return name;
}

std::string LoweredPrinter::declare(const Expr &e, const std::string &stem) {
    const std::string text = print(e);
    if (e.type().is_scalar()) {
        std::string name = code_.fresh(identifier(stem));
        code_.line("const ", type_name(e.type()), " ", name, " = ", text, ";");
        return name;
    }
    std::string name = declare_uninitialised(e.type(), stem);
    code_.line(for_lanes(e.type().lanes(), concat(name, "[i] = ", text, ";")));
    return name;
}

std::string LoweredPrinter::pointer(const std::string &buffer, Type type) {
    if (allocations.contains(buffer))
        return concat("reinterpret_cast<", type_name(type), " *>(", allocations.get(buffer), ")");
    auto known = std::ranges::find(buffers, buffer, &GlobalBuffer::name);
    if (known == buffers.end())
        known = buffers.insert(known, {buffer, code_.fresh(identifier(buffer)), type.element_of()});
    // Funcs of different types may share an allocation in the heap.
    return known->element == type.element_of() ? known->parameter
                                               : concat("((", type_name(type), " *)", known->parameter, ")");
}

std::string LoweredPrinter::print_load(const Load *op) {
    require(!op->image.defined(), "the constant Buffer `", plain_name(op->name),
            "` is read on the GPU, which Sylvite does not support; pass it as an Input");
    const std::string data = pointer(op->name, op->type);
    if (const Expr base = aligned_base(op->index, op->alignment); base.defined()) {
        const std::string first = print(base), name = declare_uninitialised(op->type, op->name);
        code_.line("load_vector(", name, ", ", data, " + ", first, ");");
        return name + "[i]";
    }
    const std::string element = concat(data, "[", print(op->index), "]");
    return is_const_one(op->predicate)
               ? element
               : concat("(", print(op->predicate), " ? ", element, " : ", type_name(op->type), "{})");
}

std::string LoweredPrinter::print_shuffle(const Shuffle *op) {
    std::vector<std::string> all, chosen;
    for (const Expr &vector : op->vectors) {
        const std::string name = declare(vector, "lanes");
        for (int lane = 0; lane < vector.type().lanes(); lane++)
            all.push_back(vector.type().is_vector() ? concat(name, "[", lane, "]") : name);
    }
    chosen.reserve(op->indices.size());
    for (const int index : op->indices) chosen.push_back(all.at(std::max(index, 0)));
    if (op->type.is_scalar()) return chosen[0];
    const std::string name = code_.fresh("shuffled");
    code_.line("const ", type_name(op->type), " ", name, "[] = {", join(chosen), "};");
    return name + "[i]";
}

std::string LoweredPrinter::print_reduce(const VectorReduce *op) {
    const int lanes = op->type.lanes(), factor = op->value.type().lanes() / lanes;
    const std::string name = unique_name('r');
    const ScopedBinding<std::string> binding(variables, name, lane_of(declare(op->value, "terms"), op->value.type()));
    Expr total;
    for (int i = 0; i < factor; i++) {
        const Expr part = Shuffle::make_slice(variable(name, op->value.type()), i, factor, lanes);
        switch (i == 0 ? VectorReduce::Add : op->op) {
        case VectorReduce::Add: total = i == 0 ? part : total + part; break;
        case VectorReduce::SaturatingAdd: total = saturating_add(total, part); break;
        case VectorReduce::Mul: total *= part; break;
        case VectorReduce::Min: total = min(total, part); break;
        case VectorReduce::Max: total = max(total, part); break;
        case VectorReduce::And: total = total && part; break;
        case VectorReduce::Or: total = total || part; break;
        }
    }
    return print(total);
}

/// One lane of a vector that a wider one is built from.
std::string LoweredPrinter::print_repeated(const Expr &value, const std::string &lane) {
    return value.type().is_scalar() ? print(value) : concat(declare(value, "lanes"), "[", lane, "]");
}

/// Unlike a select, it may guard a load that would be out of bounds.
std::string LoweredPrinter::print_lazy_choice(const Call *op) {
    const Expr otherwise = op->args.size() == 3 ? op->args[2] : make_zero(op->type);
    const Expr condition = op->args[0].as<Broadcast>() != nullptr ? op->args[0].as<Broadcast>()->value : op->args[0];
    if (condition.type().is_vector()) return print(select(condition, op->args[1], otherwise));
    const std::string test = print(condition), name = lane_of(declare_uninitialised(op->type, "chosen"), op->type);
    code_.open("if (", test, ")");
    code_.line(for_lanes(op->type.lanes(), concat(name, " = ", print(op->args[1]), ";")));
    code_.open_else();
    code_.line(for_lanes(op->type.lanes(), concat(name, " = ", print(otherwise), ";")));
    code_.close();
    return name;
}

/// A statement of its own, since the whole warp must reach it whichever way a select goes.
std::string LoweredPrinter::print_warp_shuffle(const Call *op) {
    const std::string mode = op->name.substr(warp_shuffle.size(), op->name.rfind('.') - warp_shuffle.size());
    std::vector<std::string> operands;
    operands.reserve(op->args.size());
    for (const Expr &arg : op->args) operands.push_back(print(arg));
    const std::string name = lane_of(declare_uninitialised(op->type, "from_lane"), op->type);
    code_.line(for_lanes(op->type.lanes(), concat(name, " = shuffle_", mode, "(", join(operands), ");")));
    return name;
}

std::string LoweredPrinter::print(const Expr &e) {
    if (const auto *op = e.as<Variable>())
        return variables.contains(op->name) ? variables.get(op->name) : arguments_.scalar(op->name, e);
    if (const auto *op = e.as<Let>()) {
        const ScopedBinding<std::string> binding(variables, op->name,
                                                 lane_of(declare(op->value, op->name), op->value.type()));
        return print(op->body);
    }
    if (const auto *op = e.as<Ramp>()) {
        const int inner = op->base.type().lanes();
        const std::string lane = concat("i % ", inner), base = print_repeated(op->base, lane),
                          stride = print_repeated(op->stride, lane);
        return concat(type_name(e.type()), "(", base, " + ", inner == 1 ? "i" : concat("i / ", inner), " * ", stride,
                      ")");
    }
    if (const auto *op = e.as<Broadcast>()) return print_repeated(op->value, concat("i % ", op->value.type().lanes()));
    if (const auto *op = e.as<Div>(); op != nullptr && is_plain_divisor(op->b))
        return concat("floored_quotient(", print(op->a), ", ", print(op->b), ")");
    if (const auto *op = e.as<Mod>(); op != nullptr && is_plain_divisor(op->b))
        return concat("floored_remainder(", print(op->a), ", ", print(op->b), ")");
    if (const auto *op = e.as<Load>()) return print_load(op);
    if (const auto *op = e.as<Shuffle>()) return print_shuffle(op);
    if (const auto *op = e.as<VectorReduce>()) return print_reduce(op);
    if (const auto *op = e.as<Call>()) {
        if (op->is_intrinsic(Call::if_then_else)) return print_lazy_choice(op);
        if (op->name.starts_with(warp_shuffle)) return print_warp_shuffle(op);
        require(!op->is_intrinsic({Call::return_second, Call::require, Call::stringify}),
                "Sylvite can't compile print() or require() for the GPU");
    }
    return print_operation(e, [&](const Expr &operand) { return print(operand); });
}

} // namespace sylvite::backend
