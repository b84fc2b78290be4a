#include "planning/families.h"
#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

TEST_CASE("a GPU's bandwidth goes by its name, or else by its SM version") {
    const auto bandwidth = [](int sm, const std::string &name) {
        Device device;
        device.sm = sm;
        name.copy(device.name, sizeof(device.name));
        return planning::gigabytes_per_second(device);
    };
    CHECK(bandwidth(90, "NVIDIA H100 80GB HBM3") == 3352);
    CHECK(bandwidth(90, "NVIDIA H100 PCIe") == 2039);
    CHECK(bandwidth(90, "NVIDIA H200") == 4814);
    CHECK(bandwidth(90, "") == 3352);
    CHECK(bandwidth(90, std::string(200, 'x')) == 3352);   // With no terminator.
    CHECK(bandwidth(80, "NVIDIA A100-SXM4-80GB") == 2039); // Its name holds that of the A10.
    CHECK(bandwidth(130, "NVIDIA H200") == 2000);
}

} // namespace
} // namespace sylvite::oracle
