# The examples build inside Sylvite's tree, and alone against an installed copy:
#     cmake -S examples -B examples-build -DCMAKE_PREFIX_PATH=<Sylvite's prefix>;<Halide's prefix>
cmake_minimum_required(VERSION 3.28)
project(SylviteExamples CXX)
set(CMAKE_CXX_STANDARD 20)

if(PROJECT_IS_TOP_LEVEL)
    find_package(Sylvite REQUIRED)
    set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

# The examples get their memory from the CUDA runtime, as most applications do. Sylvite itself does not need it.
find_path(CUDART_INCLUDE_DIR cuda_runtime_api.h HINTS ${CUDAToolkit_ROOT} ${SYLVITE_CUDA_ROOT} /usr/local/cuda PATH_SUFFIXES include REQUIRED)
find_library(CUDART_LIBRARY cudart_static HINTS ${CUDART_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib REQUIRED)

function(add_example name)
    add_executable(${name} ${SylviteExamples_SOURCE_DIR}/${name}/main.cpp)
    target_include_directories(${name} PRIVATE ${SylviteExamples_SOURCE_DIR})
    target_include_directories(${name} SYSTEM PRIVATE ${CUDART_INCLUDE_DIR})
    target_compile_options(${name} PRIVATE -Wall -Wextra)
    target_link_libraries(${name} PRIVATE ${ARGN} ${CUDART_LIBRARY} rt)
endfunction()

add_example(01_matmul Sylvite::matmul)

sylvite_add_library(soft_cap SOURCES 02_fused_pipeline/generator.cpp)
add_example(02_fused_pipeline soft_cap)

add_example(03_fp8_linear Sylvite::sylvite)

sylvite_add_library(mlp_block SOURCES 04_mlp_block/generator.cpp)
add_example(04_mlp_block mlp_block Sylvite::sylvite)

sylvite_add_library(convolution SOURCES 06_convolution/generator.cpp AUTOSCHEDULER Sylvite::TensorCores
                    PARAMS autoscheduler.variants=3 REQUIRE_TENSOR_CORES)
add_example(06_convolution convolution)

sylvite_add_library(alibi SOURCES 07_attention_variant/generator.cpp AUTOSCHEDULER Sylvite::TensorCores REQUIRE_TENSOR_CORES)
add_example(07_attention_variant alibi)

add_subdirectory(08_language_model language_model)
