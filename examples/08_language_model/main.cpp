// Continues prompts with a Llama or Qwen3 model. See docs/language_model.md.
#include "engine.h"

#include <getopt.h>

#include <charconv>
#include <iostream>

namespace {

constexpr const char *usage = R"(usage: 08_language_model FOLDER [OPTION]... < PROMPTS

Each line of the input is a prompt, as token ids. Each line of the output is a prompt's number, from 0, and its next token.
generate.py takes and gives text.

  --max-tokens N    the most that follow each prompt (256)
  --temperature T   samples, if above 0 (0)
  --seed N          for sampling (0)
  --ignore-end      goes on past the model's end tokens
  --quantize TO     fp8 or int4, as it loads
  --batch N         the most sequences at once (32)
  --chunk N         the most tokens in a step (2048)
  --device WHICH    gpu or cpu (the GPU, if there is one)
  --memory GB       the most to take
  --random-weights  reads only config.json
  --logits FILE     receives each token's logits, in FP32
  --times           prints each step's rows and microseconds, on standard error
)";

struct Arguments : Settings {
    Path folder;
    std::string device, logits;
    double gigabytes = INFINITY;
    bool has_random_weights = false, prints_times = false;
};

template <class Number>
Number parse(const std::string &what, std::string_view text, Number least, Number most) {
    Number value{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    require(error == std::errc() && end == text.end() && value >= least && value <= most, what, " is ",
            Json(text.substr(0, 40)).dump(-1, ' ', true, Json::error_handler_t::replace),
            ", but must be a number from ", least, " to ", most);
    return value;
}

Arguments parse_arguments(int count, char **words) {
    Arguments a;
    std::vector<option> options;
    for (const char *name :
         {"max-tokens", "temperature", "seed", "quantize", "batch", "chunk", "device", "memory", "logits"})
        options.push_back({name, required_argument, nullptr, 0});
    for (const char *name : {"ignore-end", "random-weights", "times", "help"})
        options.push_back({name, no_argument, nullptr, 0});
    options.emplace_back();
    for (int index = 0, found = 0; (found = getopt_long(count, words, "", options.data(), &index)) != -1;) {
        require(found == 0, "see --help");
        const std::string name = std::string("--") + options[index].name, value = optarg != nullptr ? optarg : "";
        if (name == "--help") std::exit(std::cout << usage << std::flush ? 0 : 1);
        if (name == "--max-tokens") a.max_tokens = parse(name, value, 1, 1 << 24);
        if (name == "--temperature") a.temperature = parse(name, value, 0.0, 100.0);
        if (name == "--seed") a.seed = parse<int64_t>(name, value, 0, UINT32_MAX);
        if (name == "--batch") a.batch = parse(name, value, 1, most_sequences);
        if (name == "--chunk") a.chunk = parse(name, value, 1, 8192);
        if (name == "--memory") a.gigabytes = parse(name, value, 0.0, 1e6);
        if (name == "--quantize") a.format = value == "fp8" ? Format::fp8 : Format::int4;
        if (name == "--device") a.device = value;
        if (name == "--logits") a.logits = value;
        require(name != "--quantize" || value == "fp8" || value == "int4", name, " is ", value,
                ", but must be fp8 or int4");
        require(name != "--device" || value == "gpu" || value == "cpu", name, " is ", value,
                ", but must be gpu or cpu");
        a.ignores_end |= name == "--ignore-end";
        a.has_random_weights |= name == "--random-weights";
        a.prints_times |= name == "--times";
    }
    require(optind == count - 1, "give one folder, with a model's config.json and safetensors files; see --help");
    a.folder = words[optind];
    a.runs_ahead = a.logits.empty();
    return a;
}

/// Blanks, commas and brackets separate tokens, so a printed list will do.
std::vector<std::vector<int>> read_prompts(const Config &config, int64_t max_tokens) {
    std::vector<std::vector<int>> prompts;
    std::string text(std::istreambuf_iterator<char>(std::cin), {});
    std::ranges::replace(text, '\r', '\n');
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
        require(line.find('\0') == std::string::npos, "the input has zero bytes, as UTF-16 does; give it in ASCII");
        std::ranges::replace_if(line, [](char c) { return c == ',' || c == '[' || c == ']'; }, ' ');
        const std::string name = "prompt " + std::to_string(prompts.size());
        std::istringstream words(line);
        std::vector<int> prompt;
        for (std::string word; words >> word;)
            prompt.push_back(parse("a token of " + name, word, 0, static_cast<int>(config.vocabulary) - 1));
        if (prompt.empty()) continue;
        require(std::ssize(prompt) + max_tokens <= config.most_positions, name, " has ", prompt.size(),
                " tokens and --max-tokens is ", max_tokens, ", but max_position_embeddings allows ",
                config.most_positions, " in all");
        prompts.push_back(std::move(prompt));
    }
    require(!prompts.empty(), "the input has no prompt; give a line of token ids for each");
    return prompts;
}

void generate(const Arguments &a) {
    const Config config(a.folder);
    const std::vector<std::vector<int>> prompts = read_prompts(config, a.max_tokens);
    Checkpoint checkpoint(a.has_random_weights ? std::nullopt : std::optional(a.folder));
    Machine machine(a.device != "cpu" && example::Machine().has_gpu);
    require(machine.is_gpu || a.device != "gpu", "--device is gpu, but there is no usable one: ", sylvite_last_error());
    if (!machine.is_gpu && a.device.empty()) std::cerr << "There is no usable GPU, so this runs on the CPU.\n";
    const Engine counted(config, checkpoint, machine, a, prompts);
    machine.reserve(a.gigabytes * 1e9);
    Engine engine(config, checkpoint, machine, a, prompts);
    machine.wait();

    std::ofstream logits_file(a.logits, std::ios::binary);
    require(a.logits.empty() || logits_file, "--logits is ", a.logits, ", which can't be written");
    const auto emit = [&](const Sequence &sequence, const Tensor &logits) {
        std::cout << sequence.number << ' ' << sequence.tokens.back() << '\n';
        if (a.logits.empty()) return;
        std::vector<char> bytes(config.vocabulary * sizeof(float));
        machine.read(bytes.data(), logits, bytes.size());
        logits_file.write(bytes.data(), std::ssize(bytes)).flush();
    };
    std::ostringstream times;
    for (auto start = std::chrono::steady_clock::now(); engine.has_work();) {
        const int64_t rows = engine.step(emit);
        require(std::cout.flush() && (a.logits.empty() || logits_file), "the output could not be written");
        const auto previous = std::exchange(start, std::chrono::steady_clock::now());
        if (a.prints_times)
            times << rows << ' ' << std::chrono::duration<double, std::micro>(start - previous).count() << '\n';
    }
    std::cerr << times.str();
}

} // namespace

int main(int count, char **words) {
    try {
        generate(parse_arguments(count, words));
        return 0;
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
