// What describes a shipped operation to the tests and the tools. See docs/adding_an_operation.md.
#pragma once
#include "tools/check/array.h"
#include "tools/check/data.h"

#include <sylvite/sylvite.hpp>

#include <any>
#include <map>

namespace sylvite::oracle {

/// Row-major.
using Values = std::vector<double>;
/// By argument. One that the call leaves out is empty.
using InputValues = std::map<std::string, Values>;

struct Expected {
    Values values;
    Values slack = {}; // The error that FP32 arithmetic may add to each. Empty for none.
};
using Outputs = std::map<std::string, Expected>;

enum class Role { input, input_read_twice, scales, codes, indices, output };

struct Argument {
    std::string name;
    Role role;
    std::string axes; // A letter for each dimension, as in einsum. A capital counts blocks of 128, and '1' is 1.
    Tensor tensor;
};

/// Some indices along some axes. Other axes are whole.
using Selection = std::map<char, std::vector<int64_t>>;

/// A benchmark's inputs, which are too large for the reference to take whole.
struct LargeInputs {
    std::function<InputValues(const Selection &)> gather;
    std::function<std::pair<double, double>(const std::string &name)> sum_and_amax;
};

/// Some elements of the argument "out".
struct Sample {
    Selection selection;
    Expected out;
};

using Launch = std::function<void(const Options &)>;

class Binder;
class CaseFinder;
struct Case;

/// One call of an operation, apart from its data. Each operation derives from this, mostly by way of Product or
/// RowCall.
struct Call {
    virtual ~Call() = default;

    /// The operation, and those settings that its tensors don't show.
    [[nodiscard]] virtual std::string name() const = 0;
    /// Declares the tensors, and returns the library's call on them.
    [[nodiscard]] virtual Launch bind(Binder &tensors) const = 0;
    /// In float64, from inputs that are rounded to their types.
    [[nodiscard]] virtual Outputs reference(InputValues &inputs) const = 0;

    /// Extras are options that never change the pipeline, such as a bias.
    virtual void draw_extras(Random &) {}
    virtual void take_all_extras() {}

    [[nodiscard]] virtual int64_t extent(char axis) const = 0;
    /// Takes these sizes, and random layouts.
    virtual void resize(int64_t m, int64_t n, int64_t k, Random &random) = 0;
    [[nodiscard]] virtual InputValues draw_inputs(Data data, Random &random) const = 0;
    /// The sweep's case number `turn`, for a variant of this call's pipeline.
    [[nodiscard]] virtual Case edge_case(CaseFinder &finder, int turn) const = 0;
    /// Becomes a small call whose results are some of this one's. By default it stays whole.
    virtual Sample shrink_to_sample(const LargeInputs &inputs);

    [[nodiscard]] std::vector<int64_t> shape(const std::string &axes) const;
};

/// A call of any operation, as a value.
class AnyCall {
public:
    template <std::derived_from<Call> Kind>
    AnyCall(Kind call)
        : stored_(std::move(call)), get_([](std::any &stored) -> Call * { return std::any_cast<Kind>(&stored); }) {}

    Call *operator->() { return get_(stored_); }
    const Call *operator->() const { return get_(stored_); }
    const Call &operator*() const { return *get_(stored_); }

    /// Null if it is of another kind.
    template <class Kind>
    [[nodiscard]] Kind *as() {
        return dynamic_cast<Kind *>(get_(stored_));
    }
    template <class Kind>
    [[nodiscard]] const Kind *as() const {
        return dynamic_cast<const Kind *>(get_(stored_));
    }

private:
    mutable std::any stored_;
    Call *(*get_)(std::any &);
};

using PlaceTensor = std::function<Tensor(Role, sylvite_type, const std::vector<int64_t> &shape, const Layout &)>;

/// A call whose tensors have been given memory.
struct BoundCall {
    BoundCall(const Call &call, const PlaceTensor &place);
    /// At made-up addresses, for a dry run.
    explicit BoundCall(const Call &call, sylvite_memory memory = SYLVITE_DEVICE);

    /// Null if the call leaves it out.
    [[nodiscard]] const Argument *find(const std::string &name) const;

    std::vector<Argument> arguments;
    Launch launch;
};

class Binder {
public:
    Tensor add(const std::string &name, Role role, sylvite_type type, const std::string &axes, const Layout &layout);
    OptionalTensor add_if(bool wanted, const std::string &name, Role role, sylvite_type type, const std::string &axes,
                          const Layout &layout);

private:
    friend BoundCall;
    Binder(const Call &call, const PlaceTensor &place, std::vector<Argument> &arguments)
        : call_(call), place_(place), arguments_(arguments) {}

    const Call &call_;
    const PlaceTensor &place_;
    std::vector<Argument> &arguments_;
};

std::string describe(const Call &call);

} // namespace sylvite::oracle
