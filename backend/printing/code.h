// Indented CUDA source.
#pragma once
#include "abi/text.h"

#include <string>
#include <utility>
#include <vector>

namespace sylvite::backend {

class Code {
public:
    template <class... Parts>
    void line(const Parts &...parts) {
        if (sizeof...(parts) > 0) text_.append(4 * depth_, ' ');
        text_ += concat(parts..., '\n');
    }
    template <class... Parts>
    void open(const Parts &...head) {
        line(head..., sizeof...(head) > 0 ? " {" : "{");
        depth_++;
    }
    void close(const char *after = "") {
        depth_--;
        line("}", after);
    }
    void open_else() {
        depth_--;
        open("} else");
    }

    template <class Value = int>
    void constants(const char *type, const std::vector<std::pair<const char *, Value>> &values) {
        std::vector<std::string> definitions;
        definitions.reserve(values.size());
        for (const auto &[name, value] : values) definitions.push_back(concat(name, " = ", std::boolalpha, value));
        line("static constexpr ", type, " ", join(definitions), ";");
    }
    void flags(const std::vector<std::pair<const char *, bool>> &values) { constants("bool", values); }

    /// A kernel that hands the runtime's `params`, and the algorithm's arguments, to `body`.
    void kernel(const std::string &symbol, int threads, int blocks_per_sm, const char *params, const char *body) {
        line("extern \"C\" __global__ void __launch_bounds__(", threads, ", ", blocks_per_sm, ")");
        open(symbol, "(const __grid_constant__ ", params, " params, const __grid_constant__ Arguments args)");
        line(body, "(params, args);");
        close();
    }

    /// A variable name that is not yet in use.
    std::string fresh(const std::string &stem) { return concat(stem, "_", ++names_); }

    [[nodiscard]] const std::string &text() const { return text_; }

private:
    std::string text_;
    size_t depth_ = 0;
    int names_ = 0;
};

} // namespace sylvite::backend
