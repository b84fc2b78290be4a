# Settings for Sylvite's own code. None reaches its users.

function(sylvite_own_target target)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
    target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${SYLVITE_WERROR}>:-Werror>)
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
        target_compile_options(${target} PRIVATE -Wno-restrict) # It fires falsely inside std::string.
    endif()
endfunction()

# Headers take most of the time of compiling and of linting, so the sources of each folder are read as one.
function(sylvite_compile_by_folder target)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
        cmake_path(ABSOLUTE_PATH source NORMALIZE)
        cmake_path(GET source PARENT_PATH folder)
        cmake_path(GET folder FILENAME group)
        if(source MATCHES "\\.cpp$" AND EXISTS "${source}")
            set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
        endif()
    endforeach()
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
