// One call of a pipeline. Halide's host code carries it as its user context, back to the runtime's launchers.
#pragma once
#include "abi/pipeline.h"
#include "runtime/scratch.h"
#include "runtime/variants.h"

#include <array>
#include <atomic>
#include <exception>

namespace sylvite::runtime {

struct LaunchShape {
    std::array<long long, 3> grid{1, 1, 1};
    std::array<int, 3> block{1, 1, 1}, cluster{1, 1, 1};
    int shared_bytes = 0;
};

class Call {
public:
    /// `context` is null for a dry run, and on the CPU.
    Call(const sylvite_pipeline &pipeline, const sylvite_options &options, Context *context);
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;

    [[nodiscard]] const sylvite_device &device() const {
        return context_ != nullptr ? context_->device : *options_.dry_run;
    }
    /// In blocks.
    [[nodiscard]] int largest_cluster() const {
        return context_ != nullptr ? context_->largest_cluster : largest_portable_cluster;
    }
    [[nodiscard]] bool is_dry_run() const { return context_ == nullptr; }
    [[nodiscard]] bool is_batch_invariant() const { return options_.batch_invariant; }
    [[nodiscard]] const char *pipeline_name() const { return pipeline_.name; }
    /// The variant to force, if it is one of this table's.
    [[nodiscard]] std::optional<NamedVariant> forced_in(const abi::KernelTable &table, long long conditions) const {
        return find_variant(table, options_.variant, device(), conditions);
    }

    /// Device memory that lasts until the work of this call is done.
    CUdeviceptr scratch(size_t bytes) { return scratch_.take(bytes); }
    /// Loads a kernel now, so that a failure comes before anything is written.
    void load(const abi::KernelRecord &kernel);
    void launch(const abi::KernelRecord &kernel, const LaunchShape &shape, const void *params, const void *arguments);
    void fill_word(CUdeviceptr address, unsigned bits);

    [[nodiscard]] bool wants_report() const;
    void report(const std::string &variant, const std::string &reason);

    /// Runs a callback from Halide's host code, which exceptions must not cross. It may be on any thread.
    template <class Body>
    static int callback(void *user_context, const Body &body) noexcept {
        Call &call = *static_cast<Call *>(user_context);
        try {
            body(call);
            return 0;
        } catch (...) {
            if (!call.failed_.test_and_set()) call.failure_ = std::current_exception();
            return -1;
        }
    }

    /// Throws what a callback caught, or else tells the caller what was chosen.
    void finish(int halide_result);

    /// Each tensor's data is an array of pointers, one for each batch.
    bool takes_pointers = false;

private:
    [[nodiscard]] CUstream stream() const { return static_cast<CUstream>(options_.stream); }

    const sylvite_pipeline &pipeline_;
    const sylvite_options &options_;
    Context *context_;
    Scratch scratch_;
    std::string variants_, reasons_;
    std::atomic_flag failed_;
    std::exception_ptr failure_;
};

} // namespace sylvite::runtime
