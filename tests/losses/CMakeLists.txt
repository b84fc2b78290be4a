# Losses whose logits are never stored: the shipped one, and a user's own formulas.

add_executable(loss_generators generators.cpp)
target_link_libraries(loss_generators PRIVATE Sylvite::Generator)
sylvite_use_halide_header(loss_generators)

sylvite_add_library(capped_loss FROM loss_generators)
# The families share the autoscheduler's matching, so this is compiled for one.
if("90a" IN_LIST SYLVITE_SMS)
    set(SYLVITE_SMS 90a)
endif()
sylvite_add_library(smoothed_loss FROM loss_generators AUTOSCHEDULER Sylvite::TensorCores PARAMS autoscheduler.variants=2)

add_executable(losses_tests formulas_test.cpp shipped_test.cpp)
sylvite_own_target(losses_tests)
sylvite_compile_by_folder(losses_tests)
target_compile_options(losses_tests PRIVATE -O0)
target_link_libraries(losses_tests PRIVATE sylvite_tool_support capped_loss smoothed_loss Catch2::Catch2WithMain)
catch_discover_tests(losses_tests PROPERTIES SKIP_RETURN_CODE 4)
