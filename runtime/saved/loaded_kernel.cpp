#include "runtime/saved/loaded_kernel.h"

#include "runtime/fork.h"
#include "runtime/log.h"
#include "runtime/options.h"
#include "runtime/tuning/lookup.h"

#include <dlfcn.h>

namespace sylvite::runtime {
namespace {

static_assert(sizeof(sylvite_tensor) == 160 && sizeof(sylvite_options) == 80 && sizeof(sylvite_choice) == 4376 &&
                  sizeof(sylvite_device) == 152 && sizeof(sylvite_variant) == 56 && sizeof(sylvite_parameter) == 32,
              "format 1 refuses a larger struct, so this file must hand it copies of these sizes");

std::mutex settings_mutex;
[[maybe_unused]] const bool settings_survive_fork = hold_across_fork<settings_mutex>();

} // namespace

LoadedKernel::LoadedKernel(void *library, uint64_t checksum)
    : runtime_(static_cast<const abi::SavedRuntime *>(dlsym(library, abi::saved_runtime_symbol))), checksum_(checksum) {
    void *get_pipeline = dlsym(library, abi::saved_pipeline_symbol);
    require(runtime_ != nullptr && get_pipeline != nullptr, "the file's library has no pipeline");
    own_ = reinterpret_cast<const sylvite_pipeline *(*)()>(get_pipeline)();
    stand_in_.name = runtime_->pipeline_name(own_);

    for (int32_t i = 0; i < runtime_->parameter_count(own_); i++) {
        Sized<sylvite_parameter> p;
        check(runtime_->get_parameter(own_, i, &p));
        arguments_.push_back({p.name, static_cast<abi::Direction>(p.role), p.type, p.rank, false, p.type,
                              runtime_->shape_formula(own_, i)});
    }
    for (int32_t i = 0; i < runtime_->variant_count(own_); i++) {
        Sized<sylvite_variant> v;
        check(runtime_->get_variant(own_, i, &v));
        variants_.push_back({v.name, v.func, v.architecture, v.instruction, v.threads, v.shared_bytes, v.code_bytes, 0,
                             0, v.is_untested});
    }
    stand_in_.argument_count = static_cast<int>(arguments_.size());
    stand_in_.variant_count = static_cast<int>(variants_.size());
    stand_in_.arguments = arguments_.data();
    stand_in_.variants = variants_.data();
    stand_in_.loaded = this;
}

void LoadedKernel::check(sylvite_status status) const {
    if (status == SYLVITE_OK) return;
    // The caller adds the pipeline's name again.
    const std::string_view message = runtime_->last_error();
    fail(status, message.substr(message.find(' ') + 1));
}

void LoadedKernel::follow_settings() {
    const auto present = [] { return 2LL * tuning_generation() + (is_logging() ? 1 : 0); };
    if (settings_ == present()) return;
    const std::scoped_lock lock(settings_mutex);
    const long long settings = present();
    const std::string table = print_tuning(tuning_in_use());
    check(runtime_->set_tuning(table.data(), table.size()));
    runtime_->set_log(is_logging() ? +[](const char *line, void *) { write_warning(line); } : nullptr, nullptr);
    settings_ = settings;
}

void LoadedKernel::describe_output(const sylvite_tensor *const *inputs, int32_t count, int32_t index,
                                   sylvite_tensor *output) const {
    check(runtime_->describe_output(own_, inputs, count, index, output));
}

void LoadedKernel::run(const sylvite_tensor *const *arguments, int32_t count, const sylvite_options *given) {
    const Options options = checked_options(given);
    follow_settings();
    check(runtime_->run(own_, arguments, count, &options));
    if (options.choice != nullptr) options.choice->pipeline = &stand_in_;
}

const char *LoadedKernel::survey(const sylvite_tensor *const *arguments, int32_t count,
                                 const sylvite_options *options) {
    follow_settings();
    const char *lines = nullptr;
    check(runtime_->survey(own_, arguments, count, options, &lines));
    return lines;
}

void LoadedKernel::try_tuning(const char *table) {
    settings_ = no_settings;
    follow_settings();
    if (table != nullptr) check(runtime_->set_tuning(table, std::strlen(table)));
}

} // namespace sylvite::runtime
