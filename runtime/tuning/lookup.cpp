#include "runtime/tuning/lookup.h"

#include "runtime/fork.h"
#include "runtime/log.h"

#include <sylvite/tuning.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>

// The build defines it; see cmake/SylviteEmbedTuning.cmake.
extern "C" const char sylvite_embedded_tuning[];
extern "C" const size_t sylvite_embedded_tuning_bytes;

namespace sylvite::runtime {
namespace {

TuningTable first_table() {
    try {
        const char *path = std::getenv("SYLVITE_TUNING");
        if (path != nullptr && *path != 0) return read_tuning(path);
        if (sylvite_embedded_tuning_bytes > 0)
            return parse_tuning({sylvite_embedded_tuning, sylvite_embedded_tuning_bytes}, "the embedded table");
    } catch (const Error &error) {
        write_warning(concat(error.what(), "; the tuning table is ignored"));
    }
    return {};
}

std::mutex table_mutex;
[[maybe_unused]] const bool survives_fork = hold_across_fork<table_mutex>();

class Tuning {
public:
    /// Never destroyed, since other threads may still be calling at exit.
    static Tuning &get() {
        static auto *tuning = new Tuning;
        return *tuning;
    }

    unsigned generation() {
        std::call_once(started_, [&] { store(first_table()); });
        return generation_;
    }

    TuningTable copy() {
        generation();
        const std::scoped_lock lock(table_mutex);
        return table_;
    }

    void replace(TuningTable table) {
        std::call_once(started_, [] {});
        store(std::move(table));
    }

    std::optional<std::string> variant_for(const TuningKey &key) {
        std::unique_lock lock(table_mutex);
        if (const auto found = table_.find(key); found != table_.end()) return found->second.variant;
        const auto same_gpu = table_.lower_bound({key.gpu, "", ""});
        if (table_.empty() || (same_gpu != table_.end() && same_gpu->first.gpu == key.gpu)) return std::nullopt;
        const std::string other = table_.begin()->first.gpu;
        lock.unlock();
        warn_once(concat("the tuning table is for ", other, ", and has nothing for this GPU, an ", key.gpu));
        return std::nullopt;
    }

    void warn_once(const std::string &problem) {
        std::unique_lock lock(table_mutex);
        if (!warnings_.insert(problem).second) return;
        lock.unlock();
        write_warning(problem + "; the default choice is used. Run `sylvite tune` again");
    }

private:
    void store(TuningTable table) {
        const std::scoped_lock lock(table_mutex);
        table_ = std::move(table);
        warnings_.clear();
        generation_ = table_.empty() ? 0 : ++stores_;
    }

    std::once_flag started_;
    TuningTable table_;
    std::set<std::string> warnings_;
    std::atomic<unsigned> generation_ = 0;
    unsigned stores_ = 0;
};

} // namespace

unsigned tuning_generation() {
    return Tuning::get().generation();
}

TuningTable tuning_in_use() {
    return Tuning::get().copy();
}

TuningKey tuning_key(const Call &call, const abi::KernelTable &table, const std::string &problem,
                     long long conditions) {
    // By their text, and only this device's, so that neither a schedule's order nor a build's other GPUs matter.
    constexpr size_t longest = 400;
    std::set<std::string> holding;
    for (const abi::KernelRecord *kernel : candidates(table, abi::Role::variant, call.device(), conditions))
        if (kernel->condition != 0) holding.insert(concat(",when:", kernel->condition_text));
    return {concat("sm_", call.device().sm, "x", call.device().multiprocessors),
            concat(call.pipeline_name(), ".", table.func), problem + join(holding, "").substr(0, longest)};
}

bool follow_tuning(const Call &call, const abi::KernelTable &table, const std::string &problem, long long conditions,
                   const std::function<void(const NamedVariant &)> &take) {
    const TuningKey key = tuning_key(call, table, problem, conditions);
    const std::optional<std::string> name = Tuning::get().variant_for(key);
    if (!name) return false;
    try {
        const std::optional<NamedVariant> named = find_variant(table, name->c_str(), call.device(), conditions);
        if (!named) fail(SYLVITE_UNSUPPORTED, "this build has no variant ", *name);
        if (named->kernel->is_untested && !allows_untested())
            fail(SYLVITE_UNSUPPORTED, *name, " needs SYLVITE_ENABLE_UNTESTED=1");
        take(*named);
        return true;
    } catch (const Error &error) {
        Tuning::get().warn_once(
            concat("the tuning table's entry for ", key.site, " ", key.problem, " is stale: ", error.what()));
        return false;
    }
}

extern "C" sylvite_status sylvite_load_tuning(const char *path) {
    return guarded(__func__, [&] { Tuning::get().replace(path != nullptr ? read_tuning(path) : first_table()); });
}

extern "C" sylvite_status sylvite_set_tuning(const char *text, size_t bytes) {
    return guarded(__func__, [&] {
        require(text != nullptr, "text is NULL, but is required");
        Tuning::get().replace(parse_tuning({text, bytes}, "text"));
    });
}

} // namespace sylvite::runtime
