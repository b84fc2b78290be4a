add_executable(blackwell_on_hopper main.cpp stand_in.cpp ${PROJECT_SOURCE_DIR}/tools/cli/selftest.cpp)
sylvite_own_target(blackwell_on_hopper)
target_include_directories(blackwell_on_hopper SYSTEM PRIVATE ${SYLVITE_CUDA_INCLUDE_DIR})
target_link_libraries(blackwell_on_hopper PRIVATE sylvite_tool_support Sylvite::nvrtc)

cmake_path(GET SYLVITE_NVRTC PARENT_PATH nvrtc_directory)
function(add_blackwell_test name)
    add_test(NAME ${name} COMMAND blackwell_on_hopper ${PROJECT_BINARY_DIR}/kernels ${CMAKE_CURRENT_SOURCE_DIR}/tcgen05_model.cuh ${ARGN})
    # NVRTC opens its builtins library by name alone.
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 4 ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${nvrtc_directory})
endfunction()

add_blackwell_test("the model of tcgen05 compiles, with each planted fault" compile)
add_blackwell_test("every sm_100 variant is right across its edges, under the model" 100 --cases 10 sm_100f)
add_blackwell_test("every sm_120 variant is right across its edges, on Hopper" 120 --cases 10 sm_120f)
foreach(fault swizzle phase wait-for-accumulator wait-for-loads lanes allocation free)
    add_blackwell_test("the model catches a planted fault: ${fault}" fault ${fault})
endforeach()
