// Collects the kernels of one launch site, for every architecture, into the table that the runtime reads.
#pragma once
#include "backend/cuda/toolchain.h"
#include "backend/routes/directives.h"

namespace sylvite::backend {

struct Kernel {
    abi::KernelRecord record;
    std::string source;
    std::string instruction; // The matrix opcode that it must hold, if any.
    CompileOptions options;
};

struct BuiltVariant {
    abi::KernelRecord record;
    std::string func, instruction;
    size_t code_bytes;
};

struct SlowVariant {
    std::string name, reason;
};

/// What the launch sites of one library share.
struct KernelBuild {
    std::string library;
    std::vector<abi::Architecture> architectures; // Ascending.
    Toolchain toolchain;
    std::vector<BuiltVariant> variants;
    std::vector<SlowVariant> slow_variants; // Legal, but left out.
    Names sites;
    bool requires_tensor_cores = false; // A product that misses them is an error.
    bool reports_missed_products = true;
    Bindings constant_fields; // Sizes and strides of buffers, which row kernels then have built in.

    void add_architecture(const std::string &name);
    /// Those that code with no family of its own needs: an earlier cubin serves the rest.
    [[nodiscard]] std::vector<abi::Architecture> architectures_for_portable_code() const;

    /// Returns `compile(*this)`. With several threads it is first rehearsed on copies, to learn which kernels it will
    /// ask for, and those are compiled together.
    template <class Compile>
    auto on_all_threads(const Compile &compile) {
        rehearse(compile);
        return compile(*this);
    }
    [[nodiscard]] bool is_rehearsal() const { return toolchain.backlog != nullptr; }
    void rehearse(const std::function<void(KernelBuild &)> &compile) const;
};

class KernelSet {
public:
    KernelSet(KernelBuild &build, const std::string &func);

    abi::KernelTable &table() { return table_; }
    [[nodiscard]] Kernel named(abi::Architecture architecture, const std::string &variant) const;
    /// The result is cached, so adding the kernel afterwards costs nothing more.
    [[nodiscard]] bool compiles_fast(const Kernel &kernel) const;
    void add(const Kernel &kernel);
    /// Whether a kernel that was added runs there as well as one compiled for it would.
    [[nodiscard]] bool is_served(abi::Architecture architecture) const;

    /// Adds `make(directive, architecture)` for each architecture that a directive serves. Ampere's serve any
    /// that has none of its own, or only untested ones.
    template <class Directive, class Make>
    void add_variants(const std::vector<Directive> &directives, const Make &make) {
        for (const abi::Architecture architecture : build_.architectures) {
            const auto add_family = [&](Sm family) {
                for (const Directive &directive : directives)
                    if (directive.family == family)
                        add_variant(source_of(directive), directive.condition, directive.if_legal,
                                    [&] { return make(directive, architecture); });
            };
            if (family_of(architecture) != Sm::Ampere) add_family(family_of(architecture));
            if (!is_served(architecture)) add_family(Sm::Ampere);
        }
        require(!records_.empty(), "no legal schedule of `", table_.func, "` serves any of ",
                join(build_.architectures), "; add one with on(Sm::Ampere), which every GPU can run");
    }

    /// The bits that the records' `condition` refers to, in host code.
    [[nodiscard]] Expr conditions() const;
    /// The table's address, in host code.
    [[nodiscard]] Expr embed() const;

private:
    void add_variant(const std::string &directive, const Expr &condition, bool if_legal,
                     const std::function<Kernel()> &make);

    KernelBuild &build_;
    std::string site_;
    abi::KernelTable table_;
    std::vector<abi::KernelRecord> records_;
    std::vector<std::string> code_;
    bool converts_fp8_ = false;
    std::vector<Expr> conditions_{const_true()};
};

} // namespace sylvite::backend
