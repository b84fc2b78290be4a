#include "backend/cuda/kernel_set.h"

#include "backend/algorithm/buffers.h"

#include <cstring>
#include <iostream>
#include <regex>

namespace sylvite::backend {
namespace {

template <size_t size>
void copy_name(char (&to)[size], const std::string &name) {
    require(name.size() < size, "the name `", name, "` is longer than ", size - 1, " characters; shorten it");
    name.copy(to, size - 1);
}

/// Padding holds leftovers of the stack, which would make each build differ.
template <class Struct>
void copy_struct(char *to, Struct value) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&value);
#endif
    std::memcpy(to, &value, sizeof(value));
}

/// Such as "activation==2&&!has_residual". Stored tuning tables hold these words, so their form must not change.
std::string word_for(const Expr &condition) {
    static const std::regex dropped(R"(\((u?int|b?float)[0-9]+\)|[^-+*/%<>=!&|.\w])");
    return is_const_one(condition) ? "" : std::regex_replace(plain_name(concat(condition)), dropped, "");
}

} // namespace

void KernelBuild::add_architecture(const std::string &name) {
    const abi::Architecture architecture = parse_architecture(name);
    if (std::ranges::count(architectures, architecture) > 0) return;
    architectures.push_back(architecture);
    std::ranges::sort(architectures, {}, &abi::Architecture::sm);
}

std::vector<abi::Architecture> KernelBuild::architectures_for_portable_code() const {
    std::vector<abi::Architecture> needed;
    for (const abi::Architecture architecture : architectures)
        if (needed.empty() || !needed.back().runs_natively_on(architecture.sm)) needed.push_back(architecture);
    return needed;
}

void KernelBuild::rehearse(const std::function<void(KernelBuild &)> &compile) const {
    // A kernel that turns out to spill leads to others, which the next round finds.
    constexpr int most_rounds = 4;
    for (int round = 0; round < most_rounds && toolchain.threads > 1; round++) {
        Backlog backlog;
        KernelBuild rehearsal = *this;
        rehearsal.toolchain.backlog = &backlog;
        compile(rehearsal);
        if (backlog.empty()) return;
        work_off(backlog, toolchain.threads);
    }
}

KernelSet::KernelSet(KernelBuild &build, const std::string &func) : build_(build), site_(build.library) {
    const std::string name = identifier(func).substr(0, 40);
    copy_name(table_.func, name);
    if (!build.sites.empty()) site_ += concat("_", name, "_", build.sites.size());
    build.sites.insert(site_);
}

Kernel KernelSet::named(abi::Architecture architecture, const std::string &variant) const {
    Kernel kernel;
    kernel.record.architecture = architecture;
    copy_name(kernel.record.name, concat(architecture, ".", variant));
    copy_name(kernel.record.symbol, site_ + "_" + variant);
    return kernel;
}

bool KernelSet::compiles_fast(const Kernel &kernel) const {
    try {
        return !build_.toolchain
                    .compile(kernel.record.symbol, kernel.source, kernel.record.architecture, kernel.options)
                    .empty();
    } catch (const SlowKernel &) {
        return false;
    }
}

void KernelSet::add(const Kernel &kernel) {
    const abi::KernelRecord &record = kernel.record;
    code_.push_back(build_.toolchain.compile(record.symbol, kernel.source, record.architecture, kernel.options));
    records_.push_back(record);
    converts_fp8_ |= kernel.source.find("e4m3") != std::string::npos || kernel.source.find("e5m2") != std::string::npos;
    if (record.role == abi::Role::variant)
        build_.variants.push_back({record, table_.func, kernel.instruction, code_.back().size()});
}

bool KernelSet::is_served(abi::Architecture architecture) const {
    return std::ranges::any_of(records_, [&](const abi::KernelRecord &record) {
        const bool lacks_conversions = converts_fp8_ && planning::family_of(architecture.sm).has_fp8 &&
                                       !planning::family_of(record.architecture.sm).has_fp8;
        return record.architecture.runs_natively_on(architecture.sm) && !lacks_conversions && !record.is_untested;
    });
}

void KernelSet::add_variant(const std::string &directive, const Expr &condition, bool if_legal,
                            const std::function<Kernel()> &make) {
    Kernel kernel;
    try {
        kernel = make();
        for (const abi::KernelRecord &other : records_)
            require(std::strcmp(other.name, kernel.record.name) != 0, "it repeats the variant ", other.name,
                    "; remove one, or join their conditions with ||");
        require(is_known_to_host(condition), "the condition ", quoted(condition),
                " may use only scalar inputs and buffer sizes");
        auto known = std::ranges::find_if(conditions_, [&](const Expr &e) { return graph_equal(e, condition); });
        if (known == conditions_.end()) known = conditions_.insert(known, condition);
        kernel.record.condition = static_cast<int>(known - conditions_.begin());
        require(kernel.record.condition < 63, "a Func may have at most 62 different conditions");
        word_for(condition).copy(kernel.record.condition_text, sizeof(kernel.record.condition_text) - 1);
        add(kernel);
    } catch (const BuildError &error) {
        if (!if_legal) refuse(directive, " is illegal: ", error.what());
        if (build_.is_rehearsal()) return;
        const bool is_slow = dynamic_cast<const SlowKernel *>(&error) != nullptr;
        if (is_slow) build_.slow_variants.push_back({kernel.record.name, error.what()});
        std::cerr << build_.library
                  << (is_slow ? concat(": warning: left out ", kernel.record.name, ", ") : ": left out ") << directive
                  << ": " << error.what() << '\n';
    }
}

Expr KernelSet::conditions() const {
    Expr bits = make_zero(Int(64));
    for (size_t i = 0; i < conditions_.size(); i++) bits += select(conditions_[i], Expr(int64_t{1} << i), 0);
    return bits;
}

Expr KernelSet::embed() const {
    abi::KernelTable table = table_;
    table.count = records_.size();
    const auto is_size = [](const Expr &e) { return e.as<Variable>() && parse_buffer_field(e.as<Variable>()->name); };
    for (size_t i = 0; i < conditions_.size(); i++)
        if (!contains(conditions_[i], is_size)) table.sizeless_conditions |= 1LL << i;
    std::string bytes(sizeof(table) + records_.size() * sizeof(abi::KernelRecord), '\0');
    copy_struct(bytes.data(), table);
    for (size_t i = 0; i < records_.size(); i++) {
        const size_t record_at = sizeof(table) + i * sizeof(abi::KernelRecord);
        bytes.resize((bytes.size() + 15) / 16 * 16);
        abi::KernelRecord record = records_[i];
        record.code_offset = bytes.size() - record_at;
        copy_struct(bytes.data() + record_at, record);
        bytes += code_[i];
    }
    Buffer<uint8_t> buffer(std::vector{static_cast<int>(bytes.size())}, site_ + "_kernels");
    std::memcpy(buffer.data(), bytes.data(), bytes.size());
    const Expr embedded = Variable::make(type_of<halide_buffer_t *>(), buffer.name() + ".buffer", buffer);
    return Call::make(Handle(), Call::buffer_get_host, {embedded}, Call::Extern);
}

} // namespace sylvite::backend
