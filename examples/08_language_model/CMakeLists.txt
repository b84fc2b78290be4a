find_package(nlohmann_json 3.11 QUIET GLOBAL)
if(NOT TARGET nlohmann_json::nlohmann_json)
    if(NOT PROJECT_IS_TOP_LEVEL AND NOT SYLVITE_BUILD_TESTS) # A build of the library alone fetches nothing for it.
        message(STATUS "nlohmann/json was not found, so the language model is left out")
        return()
    endif()
    include(FetchContent)
    FetchContent_Declare(nlohmann_json GIT_REPOSITORY https://github.com/nlohmann/json.git GIT_TAG v3.12.0 GIT_SHALLOW ON SYSTEM EXCLUDE_FROM_ALL)
    FetchContent_MakeAvailable(nlohmann_json)
endif()

add_executable(model_generators generators/experts.cpp generators/products.cpp generators/short_attention.cpp
               generators/tokens.cpp)
set_target_properties(model_generators PROPERTIES UNITY_BUILD ON)
target_compile_options(model_generators PRIVATE -O0 -Wall -Wextra) # It takes longer to compile than to run.
target_link_libraries(model_generators PRIVATE Sylvite::Generator)

function(add_kernel name generator)
    sylvite_add_library(${name} FROM model_generators GENERATOR ${generator} PARAMS ${ARGN})
    set(kernels ${kernels} ${name} PARENT_SCOPE)
    set(includes "${includes}#include \"${name}.h\"\n" PARENT_SCOPE)
endfunction()

add_kernel(embed embed)
add_kernel(sample sample)
add_kernel(short_attention_64 short_attention size=64)
add_kernel(short_attention_128 short_attention size=128)
foreach(format bf16 fp8 fp8_blocks int4)
    foreach(generator qkv gated residual logits experts)
        add_kernel(${generator}_${format} ${generator} format=${format})
    endforeach()
    add_kernel(normalised_qkv_${format} qkv format=${format} normalises_heads=true)
endforeach()
file(CONFIGURE OUTPUT kernels.h CONTENT "#pragma once\n@includes@" @ONLY)

add_example(08_language_model ${kernels} Sylvite::attention Sylvite::route Sylvite::quantize Sylvite::four_bit
            nlohmann_json::nlohmann_json)
target_link_options(08_language_model PRIVATE $<$<CONFIG:Release,MinSizeRel,>:-s> LINKER:--gc-sections)
target_include_directories(08_language_model PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
