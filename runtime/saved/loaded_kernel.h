// A saved kernel in memory. Its own runtime does the work, and follows this one's log and tuning table.
#pragma once
#include "abi/pipeline.h"
#include "abi/saved_kernel.h"

#include <atomic>
#include <vector>

namespace sylvite::runtime {

class LoadedKernel {
public:
    /// `library` is from dlopen().
    LoadedKernel(void *library, uint64_t checksum);

    /// Null for a pipeline that is linked in.
    static LoadedKernel *of(const sylvite_pipeline &pipeline) { return static_cast<LoadedKernel *>(pipeline.loaded); }

    [[nodiscard]] const sylvite_pipeline &pipeline() const { return stand_in_; }
    [[nodiscard]] uint64_t checksum() const { return checksum_; }

    void describe_output(const sylvite_tensor *const *inputs, int32_t count, int32_t index,
                         sylvite_tensor *output) const;
    void run(const sylvite_tensor *const *arguments, int32_t count, const sylvite_options *options);
    /// As SavedRuntime::survey.
    const char *survey(const sylvite_tensor *const *arguments, int32_t count, const sylvite_options *options);
    /// This kernel alone follows `table`, until the process's own changes or this is given null.
    void try_tuning(const char *table);

private:
    void check(sylvite_status status) const;
    void follow_settings();

    const abi::SavedRuntime *runtime_;
    const sylvite_pipeline *own_ = nullptr;
    uint64_t checksum_;
    std::vector<abi::ArgumentInfo> arguments_;
    std::vector<abi::VariantInfo> variants_;
    sylvite_pipeline stand_in_{};

    static constexpr long long no_settings = -1;
    std::atomic<long long> settings_ = no_settings;
};

} // namespace sylvite::runtime
