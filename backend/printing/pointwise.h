// Prints front-end Exprs for several outputs at once. A value that differs among them becomes an array, indexed by
// `i`. A select on scalar inputs becomes a branch, so a switched-off part costs nothing and loads nothing.
#pragma once
#include "backend/algorithm/algorithm.h"
#include "backend/printing/arguments.h"
#include "backend/printing/code.h"

namespace sylvite::backend {

class PointwisePrinter {
public:
    /// `size` is the CUDA constant that counts the outputs. Single elements are addressed by strides of `stride_type`:
    /// 64 bits serve any tensor, and 32 save registers.
    PointwisePrinter(Algorithm &algorithm, Arguments &arguments, Code &code, std::string size,
                     Type stride_type = Int(32))
        : algorithm_(algorithm), arguments_(arguments), code_(code), size_(std::move(size)), stride_type_(stride_type) {
    }

    /// Says how to read a value that the kernel already has. Other variables come from the host.
    void define(const Expr &e, const std::string &text);
    void define_varying(const Expr &e, const std::string &text);
    /// `call`, followed by an array's name and ")", fills that array with the value.
    void define_loader(const Expr &e, const std::string &call);

    /// Says that all the parts of `e` will be asked for, so that what they share is printed once.
    void expect(const Expr &e);
    /// Prints the statements that `e` needs, and returns the text that reads it.
    std::string value(const Expr &e);
    /// Prints the statements that leave `e` in the `Packed` named `target`.
    void pack(const Expr &e, const std::string &target);
    /// Prints the statements that leave `e` in a new array, and returns its name.
    std::string array(const Expr &e);
    /// The text that names an element in memory.
    std::string element(const Call *access);

private:
    bool varies(const Expr &e);
    bool is_branch(const Expr &e);
    void count_uses(const Expr &e);
    ExprSet always_needed(const Expr &e);
    std::string print(const Expr &e);
    std::string operation(const Expr &e);
    void loop(const Expr &fold, int unrolling);
    std::string declare(const Expr &e);
    void assign(const Expr &e, const std::string &name, const std::string &text);
    void branch(const Select *choice, const std::function<void(const Expr &)> &print_arm);

    Algorithm &algorithm_;
    Arguments &arguments_;
    Code &code_;
    std::string size_;
    Type stride_type_;
    ExprMap<std::string> known_, loaders_;
    ExprMap<bool> varies_;
    ExprMap<int> uses_;
    ExprSet needed_; // Whichever way the branches in the current scope go.
};

} // namespace sylvite::backend
