// Two views overlap if some steps along their dimensions lead from one's last byte back to the other's first.
#include "runtime/tensor.h"

#include <algorithm>
#include <array>

namespace sylvite::runtime {
namespace {

/// Sums of up to `count` times `bytes`, for several such terms.
class Steps {
public:
    void add(int64_t bytes, int64_t count) {
        if (bytes == 0 || count == 0) return;
        auto *term =
            std::find_if(terms_.data(), terms_.data() + size_, [&](const Term &t) { return t.bytes <= bytes; });
        if (term == terms_.data() + size_ || term->bytes != bytes) {
            std::move_backward(term, terms_.data() + size_, terms_.data() + size_ + 1);
            *term = {bytes, 0};
            size_++;
        }
        term->count += count;
        reach_ += bytes * count;
    }

    /// A search that runs too long says yes.
    [[nodiscard]] bool can_sum_to(int64_t low, int64_t high) const {
        int effort = 1 << 16;
        return search(0, reach_, low, high, effort);
    }

private:
    struct Term {
        int64_t bytes, count;
    };

    bool search(size_t index, int64_t reach, int64_t low, int64_t high, int &effort) const {
        if (high < 0 || low > reach) return false;
        if (index == size_ || --effort < 0) return true;
        const auto [bytes, count] = terms_[index];
        const int64_t rest = reach - bytes * count;
        for (int64_t steps = std::min(count, high / bytes); steps >= 0 && steps * bytes + rest >= low; steps--)
            if (search(index + 1, rest, low - steps * bytes, high - steps * bytes, effort)) return true;
        return false;
    }

    std::array<Term, 2 * size_t{SYLVITE_MAX_RANK}> terms_; // Largest first.
    size_t size_ = 0;
    int64_t reach_ = 0;
};

int64_t bytes_of(const sylvite_tensor &t) {
    return static_cast<int64_t>(sylvite_type_bytes(t.type));
}

/// The address of the first or the last element in memory.
int64_t end_element(const sylvite_tensor &t, bool last) {
    auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(t.data) & ((uint64_t{1} << 60) - 1));
    for (int d = 0; d < t.rank; d++)
        if ((t.strides[d] > 0) == last) address += t.strides[d] * (t.shape[d] - 1) * bytes_of(t);
    return address;
}

} // namespace

bool may_overlap(const sylvite_tensor &a, const sylvite_tensor &b) {
    const int64_t distance = end_element(b, true) - end_element(a, false);
    if (distance <= -bytes_of(b) || end_element(a, true) + bytes_of(a) <= end_element(b, false)) return false;
    if (element_count(a) == 0 || element_count(b) == 0) return false;
    Steps steps;
    for (const sylvite_tensor *t : {&a, &b})
        for (int d = 0; d < t->rank; d++) steps.add(std::abs(t->strides[d]) * bytes_of(*t), t->shape[d] - 1);
    return steps.can_sum_to(distance - bytes_of(a) + 1, distance + bytes_of(b) - 1);
}

bool may_overlap_itself(const sylvite_tensor &t) {
    if (element_count(t) == 0) return false;
    // Two elements coincide if a step or more along one dimension is undone by steps, either way, along later ones.
    for (int first = 0; first < t.rank; first++) {
        if (t.shape[first] == 1) continue;
        Steps steps;
        int64_t target = -std::abs(t.strides[first]);
        steps.add(std::abs(t.strides[first]), t.shape[first] - 2);
        for (int d = first + 1; d < t.rank; d++) {
            steps.add(std::abs(t.strides[d]), 2 * (t.shape[d] - 1));
            target += std::abs(t.strides[d]) * (t.shape[d] - 1);
        }
        if (steps.can_sum_to(target, target)) return true;
    }
    return false;
}

bool is_same_view(const sylvite_tensor &a, const sylvite_tensor &b) {
    return a.data == b.data && a.type == b.type && std::ranges::equal(shape_of(a), shape_of(b)) &&
           std::equal(a.strides, a.strides + a.rank, b.strides);
}

} // namespace sylvite::runtime
