#include "tools/common/arguments.h"

#include "abi/text.h"

#include <charconv>
#include <getopt.h>
#include <iostream>

namespace sylvite::tools {

CommandLine::CommandLine(int argc, char **argv, const std::vector<const char *> &valued,
                         const std::vector<const char *> &flags) {
    std::vector<option> known;
    known.reserve(valued.size() + flags.size() + 1);
    for (const char *name : valued) known.push_back({name, required_argument, nullptr, 0});
    for (const char *name : flags) known.push_back({name, no_argument, nullptr, 0});
    known.push_back({});
    opterr = 0;
    optind = 0; // A process may read several.
    for (int index = 0, result = 0; (result = getopt_long(argc, argv, ":", known.data(), &index)) != -1;) {
        const std::string given =
            result == '?' && optopt != 0 ? concat('-', static_cast<char>(optopt)) : argv[optind - 1];
        if (result != 0)
            throw std::invalid_argument(
                concat(given, result == ':' ? " needs a value" : " is not an option here", "; see --help"));
        values_[known[index].name] = optarg != nullptr ? optarg : "";
    }
    operands.assign(argv + optind, argv + argc);
}

std::string CommandLine::text(const std::string &option, const std::string &otherwise) const {
    return has(option) ? values_.at(option) : otherwise;
}

long CommandLine::number(const std::string &option, long otherwise, long least, long most) const {
    if (!has(option)) return otherwise;
    const std::optional<long> value = parse_integer(text(option));
    if (!value || *value < least || *value > most)
        throw std::invalid_argument(
            concat("--", option, " is \"", text(option), "\", but must be a whole number from ", least, " to ", most));
    return *value;
}

std::vector<std::string> CommandLine::list(const std::string &option, const std::string &otherwise) const {
    std::vector<std::string> items;
    std::istringstream all(text(option, otherwise));
    for (std::string item; std::getline(all, item, ',');) items.push_back(item);
    return items;
}

std::optional<long> parse_integer(const std::string &text) {
    long value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

int run_tool(const char *name, int (*body)(int, char **), int argc, char **argv) {
    try {
        return body(argc, argv);
    } catch (const std::exception &error) {
        std::cout.flush();
        std::cerr << name << ": " << error.what() << '\n';
        return 2;
    }
}

} // namespace sylvite::tools
