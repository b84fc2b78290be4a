#include "tile/ring.cuh"

#include <catch2/catch_test_macros.hpp>

#include <random>

namespace sylvite::parts {
namespace {

TEST_CASE("a pipeline state that skips stages lands where single steps would") {
    for (int stages = 1; stages <= 9; stages++) {
        PipelineState skipping{stages}, stepping{stages};
        for (u32 count = 0; count < 30; count++) {
            skipping.advance(count);
            for (u32 step = 0; step < count; step++) stepping.advance();
            REQUIRE(std::pair(skipping.index, skipping.phase) == std::pair(stepping.index, stepping.phase));
        }
    }
}

TEST_CASE("a ring blocks its producer only when it is full, and its consumer only when it is empty") {
    for (int stages = 1; stages <= 6; stages++) {
        std::mt19937 random(stages);
        Ring<6> ring;
        ring.init_full(1);
        ring.init_empty(1);
        PipelineState producer{stages}, consumer{stages};
        int filled = 0;
        for (int turn = 0; turn < 500; turn++) {
            if (random() % 2 == 0) {
                ring.wait_empty(producer);
                REQUIRE(ring.empty[producer.index].blocked == (filled == stages));
                if (filled == stages) continue;
                ring.full[producer.index].arrive();
                producer.advance();
                filled++;
            } else {
                ring.wait_full(consumer);
                REQUIRE(ring.full[consumer.index].blocked == (filled == 0));
                if (filled == 0) continue;
                ring.empty[consumer.index].arrive();
                consumer.advance();
                filled--;
            }
        }
    }
}

} // namespace
} // namespace sylvite::parts
