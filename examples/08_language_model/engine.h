// Chooses each step's tokens from a batch of sequences, and gives the sequences pages of the cache.
#pragma once
#include "model.h"

#include <deque>
#include <list>
#include <numeric>

struct Settings {
    int64_t max_tokens = 256, batch = 32, chunk = 2048, seed = 0;
    double temperature = 0;
    bool ignores_end = false;
    Format format = Format::bf16;
};

struct Sequence {
    size_t number;
    std::vector<int> tokens;
    int64_t prompt_size, cached = 0;
    std::vector<int> pages = {};

    [[nodiscard]] int64_t waiting() const { return std::ssize(tokens) - cached; }
};

class Engine {
public:
    Engine(const Config &config, Checkpoint &checkpoint, Machine &machine, const Settings &settings,
           const std::vector<std::vector<int>> &prompts)
        : config_(config), machine_(machine), settings_(settings), capacity_(capacity_for(prompts, settings)),
          model_(config, checkpoint, machine, settings.format, capacity_), free_pages_(capacity_.pages),
          tables_(machine.allocate(SYLVITE_I32,
                                   {3 * capacity_.rows + (4 + capacity_.sequence_pages) * capacity_.sequences + 32})) {
        std::iota(free_pages_.begin(), free_pages_.end(), 0);
        for (const std::vector<int> &prompt : prompts) queued_.push_back({queued_.size(), prompt, std::ssize(prompt)});
    }

    [[nodiscard]] bool has_work() const { return !running_.empty() || !queued_.empty(); }

    /// Runs up to a chunk of tokens, and gives their number. Calls `emit(sequence, logits)` for each that gains one.
    int64_t step(const std::function<void(const Sequence &, const Tensor &)> &emit) {
        while (std::ssize(running_) < capacity_.sequences && !queued_.empty())
            running_.splice(running_.end(), queued_, queued_.begin());
        std::vector<Sequence *> taken;
        const Step step = plan(taken);
        const int64_t rows = step.tokens.shape[0];
        const auto run = [&] { model_.run(step, static_cast<float>(settings_.temperature)); };
        if (rows == std::ssize(taken)) {
            machine_.replay({rows, step.page_table.shape[1]}, run);
        } else {
            run();
        }

        const std::vector<int> next = machine_.read<int>(model_.next_tokens, std::ssize(taken));
        for (size_t i = 0; i < taken.size(); i++) {
            Sequence &sequence = *taken[i];
            if (sequence.waiting() > 0) continue;
            require(next[i] >= 0, "the logits of prompt ", sequence.number, " are not finite: the weights are damaged");
            sequence.tokens.push_back(next[i]);
            emit(sequence, slice(model_.logits, 0, static_cast<int64_t>(i), 1));
            const bool has_ended = !settings_.ignores_end && config_.end_tokens.contains(next[i]);
            if (!has_ended && std::ssize(sequence.tokens) < sequence.prompt_size + settings_.max_tokens) continue;
            free_pages_.insert(free_pages_.end(), sequence.pages.begin(), sequence.pages.end());
            running_.remove_if([&](const Sequence &other) { return &other == &sequence; });
        }
        return rows;
    }

private:
    /// The cache holds the longest sequences at their ends, so no sequence ever waits for a page.
    static Capacity capacity_for(const std::vector<std::vector<int>> &prompts, const Settings &settings) {
        std::vector<int64_t> sizes;
        for (const std::vector<int> &prompt : prompts) sizes.push_back(std::ssize(prompt));
        std::ranges::sort(sizes, std::greater());
        sizes.resize(std::min({std::ssize(sizes), settings.batch, settings.chunk}));
        const auto pages_for = [&](int64_t size) {
            return round_up(size + settings.max_tokens - 1, page_slots) / page_slots;
        };
        Capacity capacity{0, std::ssize(sizes), pages_for(sizes[0]), 0};
        for (const int64_t size : sizes) {
            capacity.rows = std::min(capacity.rows + size, settings.chunk);
            capacity.pages += pages_for(size);
        }
        return capacity;
    }

    /// Older sequences come first, so those that decode never wait for a prompt.
    Step plan(std::vector<Sequence *> &taken) {
        std::vector<int> tokens, positions, slots, last_rows, lengths, seeds, page_table, first_rows = {0};
        size_t longest = 16;
        for (Sequence &sequence : running_) {
            const int64_t end = sequence.cached + std::min(sequence.waiting(), capacity_.rows - std::ssize(tokens));
            if (end == sequence.cached) break;
            for (int64_t &at = sequence.cached; at < end; at++) {
                if (at % page_slots == 0) {
                    sequence.pages.push_back(free_pages_.front());
                    free_pages_.pop_front();
                }
                tokens.push_back(sequence.tokens[at]);
                positions.push_back(static_cast<int>(at));
                slots.push_back(static_cast<int>(sequence.pages.back() * page_slots + at % page_slots));
            }
            taken.push_back(&sequence);
            first_rows.push_back(static_cast<int>(tokens.size()));
            last_rows.push_back(first_rows.back() - 1);
            lengths.push_back(static_cast<int>(end));
            // A draw depends on neither the batch nor the chunks.
            seeds.emplace_back();
            std::seed_seq{settings_.seed, static_cast<int64_t>(sequence.number), end}.generate(seeds.end() - 1,
                                                                                               seeds.end());
            longest = std::max(longest, sequence.pages.size());
        }
        // Attention plans for the table's width. Each width has a graph, so there are few.
        const int64_t width = std::min<int64_t>(std::bit_ceil(longest), capacity_.sequence_pages);
        for (const Sequence *sequence : taken) {
            page_table.insert(page_table.end(), sequence->pages.begin(), sequence->pages.end());
            page_table.resize(round_up(std::ssize(page_table), width));
        }

        // One copy takes them all. Their places depend only on their sizes, as a graph needs.
        std::vector<int> all;
        const auto put = [&](const std::vector<int> &values) {
            const int64_t first = round_up(std::ssize(all), 4);
            all.resize(first);
            all.insert(all.end(), values.begin(), values.end());
            return slice(tables_, 0, first, std::ssize(values));
        };
        const Step step{put(tokens),
                        put(positions),
                        put(slots),
                        put(last_rows),
                        put(lengths),
                        put(seeds),
                        split(put(page_table), 0, width),
                        put(first_rows)};
        machine_.write(slice(tables_, 0, 0, std::ssize(all)), all.data());
        return step;
    }

    const Config &config_;
    Machine &machine_;
    const Settings settings_;
    const Capacity capacity_;
    const Model model_;
    std::deque<int> free_pages_;
    const Tensor tables_;
    std::list<Sequence> queued_, running_;
};
