# Settings for Sylvite's own code. None reaches its users.

function(sylvite_own_target target)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
    target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${SYLVITE_WERROR}>:-Werror>)
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
        target_compile_options(${target} PRIVATE -Wno-restrict) # It fires falsely inside std::string.
    endif()
endfunction()

# For code that includes Halide.h. It only runs in builds, where compiling it takes far longer than running it.
function(sylvite_use_halide_header target)
    sylvite_own_target(${target})
    target_compile_options(${target} PRIVATE -O0)
    if(target STREQUAL "sylvite_backend")
        target_precompile_headers(${target} PRIVATE <Halide.h> <regex> <filesystem>)
    else()
        # A precompiled header serves only code that is compiled alike, and executables default to -fPIE.
        set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
        target_compile_options(${target} PRIVATE -fPIC)
        target_precompile_headers(${target} REUSE_FROM sylvite_backend)
    endif()
endfunction()
