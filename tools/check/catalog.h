// Every kind of call that the library takes, as the files in operations/ state them.
#pragma once
#include "tools/check/call.h"

namespace sylvite::oracle {

inline const std::vector<sylvite_type> halves = {SYLVITE_BF16, SYLVITE_F16},
                                       floats = {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32},
                                       fp8_formats = {SYLVITE_E4M3, SYLVITE_E5M2},
                                       floats_and_fp8 = {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32, SYLVITE_E4M3,
                                                         SYLVITE_E5M2};

/// A set of calls, which each `with` multiplies by the values of one more member.
template <class Kind>
struct Combinations {
    std::vector<Kind> all = {Kind()};

    template <class Member, class Owner>
    [[nodiscard]] Combinations with(Member Owner::*member,
                                    const std::vector<std::type_identity_t<Member>> &choices) const {
        Combinations more{{}};
        for (const Kind &call : all) {
            for (const Member &choice : choices) {
                more.all.push_back(call);
                more.all.back().*member = choice;
            }
        }
        return more;
    }
};

/// A call that the tools know by name.
struct Mode {
    std::string name;
    AnyCall call;
};

struct Catalog {
    std::vector<AnyCall> calls;
    std::vector<Mode> modes;

    template <class Kind>
    void add_calls(const Combinations<Kind> &combinations) {
        calls.insert(calls.end(), combinations.all.begin(), combinations.all.end());
    }
    template <class Kind>
    Kind &add_mode(const std::string &name, const Kind &call = {}) {
        modes.push_back({name, call});
        return *modes.back().call.template as<Kind>();
    }
    /// Throws std::out_of_range if there is none.
    [[nodiscard]] AnyCall mode(const std::string &name) const {
        for (const Mode &mode : modes)
            if (mode.name == name) return mode.call;
        throw std::out_of_range("there is no mode " + name);
    }
};

/// What `describe_NAME(Catalog &)` adds, for each file operations/NAME.cpp.
const Catalog &catalog();

} // namespace sylvite::oracle
