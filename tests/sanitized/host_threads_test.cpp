#include <sylvite/sylvite.hpp>
#include <sylvite/tuning.h>

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <future>

namespace sylvite {
namespace {

TEST_CASE("threads may share the CPU variants' pool, while the tuning table changes") {
    const auto work = [] {
        constexpr int64_t rows = 300, columns = 70;
        const std::vector<float> ones(rows * columns, 1);
        std::vector<float> sums(rows);
        const std::string table = "sylvite-tuning 1\nsm_90x132 a b c 1 1\nend\n";
        for (int i = 0; i < 20; i++) {
            check(sylvite_set_tuning(table.data(), table.size()));
            reduce({ones.data(), SYLVITE_F32, {rows, columns}, SYLVITE_HOST}, SYLVITE_SUM, 1,
                   {sums.data(), SYLVITE_F32, {rows}, SYLVITE_HOST});
        }
        return std::ranges::count(sums, columns) == rows;
    };
    std::vector<std::future<bool>> runs(8);
    for (std::future<bool> &run : runs) run = std::async(std::launch::async, work);
    for (std::future<bool> &run : runs) CHECK(run.get());
    check(sylvite_load_tuning(nullptr));
}

} // namespace
} // namespace sylvite
