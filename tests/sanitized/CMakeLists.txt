# The runtime compiled again with sanitizers, against the fake driver. Its objects stand in for the libraries' own.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/*.cpp *_test.cpp)
list(APPEND sources ../driver/dispatch_test.cpp ../../tools/common/shapes.cpp ../../tools/common/arguments.cpp)
# GCC 12's sanitizers can't start where recent kernels may place a program, so fix its addresses if that is allowed.
execute_process(COMMAND setarch -R true RESULT_VARIABLE failure ERROR_QUIET)
if(NOT failure)
    set(launcher setarch -R)
endif()

foreach(sanitizers address,undefined thread)
    string(MAKE_C_IDENTIFIER tests_under_${sanitizers} target)
    add_executable(${target} ${sources})
    sylvite_own_target(${target})
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
        set_property(TARGET ${target} APPEND PROPERTY ${property} $<TARGET_PROPERTY:sylvite_runtime,${property}>)
    endforeach()
    target_compile_options(${target} PRIVATE -O0 -fsanitize=${sanitizers} -fno-sanitize-recover=all)
    target_precompile_headers(${target} PRIVATE <algorithm> <functional> <future> <map> <sstream> <unordered_map>)
    target_link_options(${target} PRIVATE -fsanitize=${sanitizers} -Wl,--disable-new-dtags)
    target_link_libraries(${target} PRIVATE Sylvite::sylvite fake_driver Catch2::Catch2WithMain)
    add_test(NAME "the runtime under -fsanitize=${sanitizers}" COMMAND ${launcher} $<TARGET_FILE:${target}>)
endforeach()
