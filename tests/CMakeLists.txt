find_package(Catch2 3 QUIET)
if(NOT Catch2_FOUND)
    include(FetchContent)
    FetchContent_Declare(Catch2 GIT_REPOSITORY https://github.com/catchorg/Catch2.git GIT_TAG v3.5.4 GIT_SHALLOW ON SYSTEM EXCLUDE_FROM_ALL)
    FetchContent_MakeAvailable(Catch2)
    list(APPEND CMAKE_MODULE_PATH ${catch2_SOURCE_DIR}/extras)
endif()
include(Catch)
find_package(Python 3 REQUIRED COMPONENTS Interpreter)

add_subdirectory(pipelines)
add_subdirectory(blackwell)
add_subdirectory(folds)
add_subdirectory(losses)

set(runs_alone OFF)

# One executable for each folder.
function(add_test_program folder)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
    add_executable(${folder}_tests ${sources})
    sylvite_own_target(${folder}_tests)
    sylvite_compile_by_folder(${folder}_tests)
    target_compile_options(${folder}_tests PRIVATE -O0)
    target_link_libraries(${folder}_tests PRIVATE ${ARGN} Catch2::Catch2WithMain)
    catch_discover_tests(${folder}_tests PROPERTIES SKIP_RETURN_CODE 4 RUN_SERIAL ${runs_alone})
endfunction()

add_test_program(backend sylvite_backend)
target_include_directories(backend_tests SYSTEM PRIVATE ${SYLVITE_CUDA_INCLUDE_DIR})
target_precompile_headers(backend_tests PRIVATE <Halide.h> <catch2/catch_test_macros.hpp>)

add_test_program(runtime sylvite_tool_support ${test_pipelines})
add_dependencies(runtime_tests scaled_product_saved_kernel)
target_precompile_headers(runtime_tests PRIVATE runtime/support.h)

# The stand-ins in parts/host come before the device's own headers, which are not written to the host's warnings.
add_test_program(parts Sylvite::runtime)
target_include_directories(parts_tests SYSTEM PRIVATE parts/host ${PROJECT_SOURCE_DIR}/backend/device ${SYLVITE_CUDA_INCLUDE_DIR})

if(TARGET sylvite_bench_support)
    add_test_program(bench sylvite_bench_support)
endif()

block()
    set(runs_alone ON) # They measure the whole card's memory.
    add_test_program(endurance sylvite_tool_support)
endblock()

# The program links it, so the runtime's dlopen finds it already loaded.
add_library(fake_driver SHARED driver/fake_driver.cpp)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake)
sylvite_own_target(fake_driver)
target_include_directories(fake_driver SYSTEM PUBLIC ${SYLVITE_CUDA_INCLUDE_DIR})
add_test_program(driver Sylvite::sylvite fake_driver)
target_link_options(driver_tests PRIVATE -Wl,--disable-new-dtags) # Ahead of a real driver on LD_LIBRARY_PATH.

add_subdirectory(sanitized)

if(SYLVITE_TORCH_PYTHON)
    add_test(NAME "the Python package" COMMAND ${SYLVITE_TORCH_PYTHON} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/python)
    set_tests_properties("the Python package" PROPERTIES ENVIRONMENT
                         "PYTHONPATH=${PROJECT_BINARY_DIR}/python;SYLVITE_LANGUAGE_MODEL=$<TARGET_FILE:08_language_model>")
    foreach(tool bench fit)
        add_test(NAME "the ${tool} tools" COMMAND ${SYLVITE_TORCH_PYTHON} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/tools/test_${tool}.py)
        set_tests_properties("the ${tool} tools" PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;SYLVITE_BUILD=${PROJECT_BINARY_DIR}")
    endforeach()
    add_subdirectory(formulas)
    add_test(NAME "the wheel passes auditwheel"
             COMMAND ${SYLVITE_TORCH_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/tools/check_wheel.py ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
else()
    message(STATUS "SYLVITE_TORCH_PYTHON is not set, so the Python package's tests and the random formulas are left out")
endif()

find_program(SYLVITE_NVDISASM nvdisasm HINTS ${SYLVITE_CUDA_ROOT}/bin)
add_test(NAME "every cubin has its opcodes and no spills"
         COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/tools/check_cubins.py $<TARGET_FILE:sylvite_cli> ${SYLVITE_NVDISASM} ${PROJECT_BINARY_DIR}/kernels)
add_test(NAME "includes run one way" COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/tools/check_layers.py ${PROJECT_SOURCE_DIR})
add_test(NAME "the command line" COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/tools/check_cli.py $<TARGET_FILE:sylvite_cli>)
add_test(NAME "an installed copy, moved elsewhere"
         COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/tools/check_install.py ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
                 -G${CMAKE_GENERATOR} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DHalide_DIR=${Halide_DIR} -DHalideHelpers_DIR=${HalideHelpers_DIR} -DCUDAToolkit_ROOT=${SYLVITE_CUDA_ROOT}
                 -Dnlohmann_json_DIR=${nlohmann_json_DIR})
set_tests_properties("every cubin has its opcodes and no spills" PROPERTIES SKIP_RETURN_CODE 4)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU) # Others may lack __builtin_clear_padding.
    add_test(NAME "a generator writes the same bytes each time"
             COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/tools/check_reproducible.py $<TARGET_FILE:test_generators>
                     --name=three_routes --generator=three_routes --sm=90a --fatbinary=${SYLVITE_FATBINARY} --objcopy=${CMAKE_OBJCOPY})
endif()
