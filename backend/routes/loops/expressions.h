// Prints lowered Exprs. A vector is printed for one lane, `i`, and what must be a statement is printed first.
#pragma once
#include "backend/printing/arguments.h"
#include "backend/printing/code.h"

namespace sylvite::backend {

/// A buffer in global memory, as a parameter of the kernel's body.
struct GlobalBuffer {
    std::string name, parameter;
    Type element;
};

class LoweredPrinter {
public:
    LoweredPrinter(Arguments &arguments, Code &code) : arguments_(arguments), code_(code) {}

    std::string print(const Expr &e);
    /// Declares a variable, or an array of the lanes, that holds `e`; returns its name.
    std::string declare(const Expr &e, const std::string &stem);
    /// The text that points at a buffer's elements, seen as `type`.
    std::string pointer(const std::string &buffer, Type type);

    /// Runs `statement` for each lane.
    static std::string for_lanes(int lanes, const std::string &statement);
    /// The index of the first element, if `align_vectors()` found that the access can be one instruction.
    static Expr aligned_base(const Expr &index, const ModulusRemainder &alignment);

    Scope<std::string> variables, allocations; // The text for each name that the kernel defines.
    std::vector<GlobalBuffer> buffers;         // Those that it has used so far.

private:
    std::string print_load(const Load *op);
    std::string print_shuffle(const Shuffle *op);
    std::string print_reduce(const VectorReduce *op);
    std::string print_repeated(const Expr &value, const std::string &lane);
    std::string print_lazy_choice(const Call *op);
    std::string print_warp_shuffle(const Call *op);
    std::string declare_uninitialised(Type type, const std::string &stem);

    Arguments &arguments_;
    Code &code_;
};

} // namespace sylvite::backend
