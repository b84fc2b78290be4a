// The command line of a tool.
#pragma once
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace sylvite::tools {

class CommandLine {
public:
    /// `valued` options take a value, and `flags` don't. Throws on any other option.
    CommandLine(int argc, char **argv, const std::vector<const char *> &valued, const std::vector<const char *> &flags);

    [[nodiscard]] bool has(const std::string &option) const { return values_.contains(option); }
    [[nodiscard]] std::string text(const std::string &option, const std::string &otherwise = "") const;
    [[nodiscard]] long number(const std::string &option, long otherwise, long least, long most) const;
    /// The option's value, split at commas.
    [[nodiscard]] std::vector<std::string> list(const std::string &option, const std::string &otherwise = "") const;

    std::vector<std::string> operands;

private:
    std::map<std::string, std::string> values_;
};

std::optional<long> parse_integer(const std::string &text);

/// Runs a tool's body. An exception becomes a message and the exit status 2.
int run_tool(const char *name, int (*body)(int, char **), int argc, char **argv);

} // namespace sylvite::tools
