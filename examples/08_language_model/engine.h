// Chooses each step's tokens from a batch of sequences, and gives the sequences pages of the cache.
#pragma once
#include "model.h"

#include <deque>
#include <list>

struct Settings {
    int64_t max_tokens = 256, batch = 32, chunk = 2048, seed = 0;
    double temperature = 0;
    bool ignores_end = false;
    bool runs_ahead = true; // A step's logits are then gone before they can be read.
    Format format = Format::bf16;
};

struct Sequence {
    size_t number;
    std::vector<int> tokens;
    int64_t prompt_size, cached = 0;
    std::vector<int> pages = {};
    bool has_ended = false;

    [[nodiscard]] int64_t waiting() const { return std::ssize(tokens) - cached; }
    [[nodiscard]] int64_t made() const { return std::ssize(tokens) - prompt_size; }
};

class Engine {
public:
    Engine(const Config &config, Checkpoint &checkpoint, Machine &machine, const Settings &settings,
           const std::vector<std::vector<int>> &prompts)
        : config_(config), machine_(machine), settings_(settings), capacity_(capacity_for(prompts, settings)),
          model_(config, checkpoint, machine, settings.format, capacity_),
          tables_(machine.allocate(SYLVITE_I32,
                                   {3 * capacity_.rows + (4 + capacity_.sequence_pages) * capacity_.sequences + 32})) {
        for (const std::vector<int> &prompt : prompts) queued_.push_back({queued_.size(), prompt, std::ssize(prompt)});
    }

    [[nodiscard]] bool has_work() const { return !running_.empty() || !queued_.empty(); }

    /// Finishes a step, and gives its number of rows. Calls `emit(sequence, logits)` for each that gains a token.
    int64_t step(const std::function<void(const Sequence &, const Tensor &)> &emit) {
        const Launch launch = ahead_ ? *std::exchange(ahead_, {}) : start_step(false);
        if (may_run_ahead(launch)) ahead_ = start_step(true);
        const std::vector<int> next = launch.next_tokens();
        for (size_t i = 0; i < launch.taken.size(); i++) {
            Sequence &sequence = *launch.taken[i];
            if (sequence.waiting() > 0 || sequence.has_ended) continue;
            require(next[i] >= 0, "the logits of prompt ", sequence.number, " are not finite: the weights are damaged");
            sequence.tokens.push_back(next[i]);
            emit(sequence, slice(model_.logits, 0, static_cast<int64_t>(i), 1));
            sequence.has_ended = sequence.made() == settings_.max_tokens ||
                                 (!settings_.ignores_end && config_.end_tokens.contains(next[i]));
        }
        running_.remove_if([&](const Sequence &sequence) {
            if (!sequence.has_ended || ahead_) return false;
            free_pages_.insert(free_pages_.end(), sequence.pages.begin(), sequence.pages.end());
            return true;
        });
        return launch.rows;
    }

private:
    struct Launch {
        std::vector<Sequence *> taken;
        int64_t rows = 0;
        std::function<std::vector<int>()> next_tokens; // It waits for them.
    };

    /// While all the sequences decode, the next step is queued before this one's tokens arrive, so that the GPU never
    /// waits for the host. A sequence that meets an end token then takes one step too many.
    [[nodiscard]] bool may_run_ahead(const Launch &launch) const {
        return settings_.runs_ahead && launch.rows == std::ssize(running_) && launch.taken.size() == running_.size() &&
               std::ranges::all_of(running_, [&](const Sequence &each) {
                   return each.waiting() == 0 && !each.has_ended && each.made() + 1 < settings_.max_tokens;
               });
    }

    Launch start_step(bool is_ahead) {
        while (!is_ahead && std::ssize(running_) < capacity_.sequences && !queued_.empty())
            running_.splice(running_.end(), queued_, queued_.begin());
        std::vector<Sequence *> taken;
        const Step step = plan(taken, is_ahead);
        const int64_t rows = step.tokens.shape[0];
        const auto run = [&] { model_.run(step, static_cast<float>(settings_.temperature)); };
        if (rows == std::ssize(taken)) {
            machine_.replay({rows, step.page_table.shape[1]}, run);
        } else {
            run();
        }
        return {taken, rows, machine_.read_later(slice(model_.next_tokens, 0, 0, std::ssize(taken)))};
    }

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

    int take_page() {
        if (fresh_page_ < capacity_.pages) return fresh_page_++;
        const int page = free_pages_.front();
        free_pages_.pop_front();
        return page;
    }

    /// Older sequences come first, so those that decode never wait for a prompt.
    Step plan(std::vector<Sequence *> &taken, bool is_ahead) {
        std::vector<int> tokens, positions, slots, last_rows, lengths, seeds, page_table, first_rows = {0};
        size_t longest = 16;
        for (Sequence &sequence : running_) {
            const int64_t wanted = is_ahead ? 1 : sequence.waiting();
            const int64_t end = sequence.cached + std::min(wanted, capacity_.rows - std::ssize(tokens));
            if (end == sequence.cached) break;
            for (int64_t &at = sequence.cached; at < end; at++) {
                if (at % page_slots == 0) sequence.pages.push_back(take_page());
                tokens.push_back(is_ahead ? 0 : sequence.tokens[at]);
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
        Step step{put(tokens),
                  put(positions),
                  put(slots),
                  put(last_rows),
                  put(lengths),
                  put(seeds),
                  split(put(page_table), 0, width),
                  put(first_rows)};
        machine_.write(slice(tables_, 0, 0, std::ssize(all)), all.data());
        if (tokens.size() == taken.size()) { // A graph reads its tokens where the step before left them.
            step.tokens = slice(model_.next_tokens, 0, 0, std::ssize(tokens));
            if (!is_ahead) machine_.write(step.tokens, tokens.data());
        }
        return step;
    }

    const Config &config_;
    Machine &machine_;
    const Settings settings_;
    const Capacity capacity_;
    const Model model_;
    int fresh_page_ = 0;         // The first that no sequence has had.
    std::deque<int> free_pages_; // Those that were given back.
    const Tensor tables_;
    std::list<Sequence> queued_, running_;
    std::optional<Launch> ahead_;
};
