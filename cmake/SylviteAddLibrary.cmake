# sylvite_add_library(): compiles a Halide generator into a static library. See docs/generators.md.

set(SYLVITE_SMS "80;89;90a;100f;120f" CACHE STRING "The GPU architectures to compile for")
set(SYLVITE_CPU_FEATURES "sse41-avx-avx2-fma-f16c" CACHE STRING "Halide's x86 features for the CPU variants")

# A toolkit assembled from wheels has no unversioned libraries, so FindCUDAToolkit can't serve.
function(_sylvite_find_compiler_dependencies)
    if(NOT TARGET Halide::Halide)
        find_package(Halide 21 REQUIRED GLOBAL COMPONENTS Halide)
    endif()
    if(TARGET Sylvite::nvrtc)
        return()
    endif()
    find_program(SYLVITE_FATBINARY fatbinary HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
                 PATHS /usr/local/cuda PATH_SUFFIXES bin)
    if(NOT SYLVITE_FATBINARY)
        message(FATAL_ERROR "Compiling Sylvite generators needs the CUDA Toolkit; set CUDAToolkit_ROOT to its folder")
    endif()
    file(REAL_PATH "${SYLVITE_FATBINARY}" program)
    cmake_path(GET program PARENT_PATH root)
    cmake_path(GET root PARENT_PATH root)
    set(SYLVITE_CUDA_ROOT "${root}" CACHE INTERNAL "")
    find_path(SYLVITE_CUDA_INCLUDE_DIR nvrtc.h HINTS "${root}/include" REQUIRED)
    file(STRINGS "${SYLVITE_CUDA_INCLUDE_DIR}/cuda.h" version REGEX "^#define CUDA_VERSION [0-9]+")
    string(REGEX MATCH "[0-9]+" version "${version}")
    if(version LESS 13000)
        math(EXPR major "${version} / 1000")
        math(EXPR minor "${version} % 1000 / 10")
        # Otherwise the next run would find this toolkit again, whatever it was told.
        unset(SYLVITE_FATBINARY CACHE)
        unset(SYLVITE_CUDA_INCLUDE_DIR CACHE)
        message(FATAL_ERROR "The CUDA Toolkit in ${root} is ${major}.${minor}, but Sylvite needs 13.0 or later; "
                            "set CUDAToolkit_ROOT to the folder of a later one")
    endif()
    find_library(SYLVITE_NVRTC NAMES nvrtc libnvrtc.so.13 HINTS "${root}/lib64" "${root}/lib" REQUIRED)
    add_library(Sylvite::nvrtc SHARED IMPORTED GLOBAL)
    set_target_properties(Sylvite::nvrtc PROPERTIES IMPORTED_LOCATION "${SYLVITE_NVRTC}")
endfunction()

# Runs `executable`, and sets `files_variable` to the library's sources.
function(_sylvite_generate name executable generator arguments files_variable)
    set(stem "${CMAKE_CURRENT_BINARY_DIR}/${name}/${name}")
    set(files "${stem}.h" "${stem}_entry.cpp" "${stem}_on_device.o" "${stem}_on_host.o")
    list(TRANSFORM SYLVITE_SMS PREPEND --sm= OUTPUT_VARIABLE sms)
    if("--autoscheduler=TensorCores" IN_LIST arguments)
        list(APPEND files "${stem}.schedule.h")
    endif()
    add_custom_command(
        OUTPUT ${files}
        COMMAND "$<TARGET_FILE:${executable}>" "--name=${name}" "--generator=${generator}"
                "--directory=${CMAKE_CURRENT_BINARY_DIR}/${name}" "--kernel-directory=${CMAKE_BINARY_DIR}/kernels"
                "--fatbinary=${SYLVITE_FATBINARY}" "--objcopy=${CMAKE_OBJCOPY}"
                "--cpu-features=${SYLVITE_CPU_FEATURES}" ${sms} ${arguments}
        DEPENDS ${executable}
        COMMENT "Compiling the kernels of ${name}"
        VERBATIM)
    set(${files_variable} ${files} PARENT_SCOPE)
endfunction()

function(_sylvite_save_kernel name executable file)
    cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" NORMALIZE)
    add_custom_command(
        OUTPUT "${file}"
        COMMAND "$<TARGET_FILE:${executable}>" "--name=${name}" "--save=${file}" "--compiler=${CMAKE_CXX_COMPILER}"
                "--archive=$<TARGET_FILE:${name}>" "--runtime=$<TARGET_FILE:Sylvite::runtime>"
        DEPENDS ${name} Sylvite::runtime
        COMMENT "Saving the kernel ${name}"
        VERBATIM)
    add_custom_target(${name}_saved_kernel ALL DEPENDS "${file}")
endfunction()

function(sylvite_add_library name)
    cmake_parse_arguments(PARSE_ARGV 1 ARG "REQUIRE_TENSOR_CORES" "GENERATOR;FROM;AUTOSCHEDULER;SAVED_KERNEL" "SOURCES;PARAMS")
    if(ARG_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "sylvite_add_library(${name}): unknown arguments: ${ARG_UNPARSED_ARGUMENTS}")
    elseif("SAVED_KERNEL" IN_LIST ARG_KEYWORDS_MISSING_VALUES)
        message(FATAL_ERROR "sylvite_add_library(${name}): SAVED_KERNEL has no value, but must name a file")
    elseif(NOT name MATCHES "^[A-Za-z][A-Za-z0-9_]*$")
        message(FATAL_ERROR "sylvite_add_library(${name}): the name must be a C identifier that starts with a letter")
    elseif((ARG_SOURCES AND ARG_FROM) OR NOT (ARG_SOURCES OR ARG_FROM))
        message(FATAL_ERROR "sylvite_add_library(${name}): give either SOURCES or FROM")
    endif()
    if(NOT ARG_GENERATOR)
        set(ARG_GENERATOR ${name})
    endif()
    _sylvite_find_compiler_dependencies()

    if(ARG_AUTOSCHEDULER MATCHES "^(Sylvite::)?TensorCores$")
        list(APPEND ARG_PARAMS --autoscheduler=TensorCores) # Sylvite::Generator has it built in.
    elseif(ARG_AUTOSCHEDULER)
        string(REGEX REPLACE "^Halide::" "" autoscheduler "${ARG_AUTOSCHEDULER}")
        if(NOT autoscheduler MATCHES "^(Anderson2021|Mullapudi2016|Li2018)$")
            message(FATAL_ERROR "sylvite_add_library(${name}): AUTOSCHEDULER is ${ARG_AUTOSCHEDULER}, but must be "
                                "Sylvite::TensorCores, Halide::Anderson2021, Halide::Mullapudi2016 or Halide::Li2018")
        endif()
        list(APPEND ARG_PARAMS "--plugin=$<TARGET_FILE:Halide::${autoscheduler}>" "--autoscheduler=${autoscheduler}")
    endif()
    if(ARG_REQUIRE_TENSOR_CORES)
        list(APPEND ARG_PARAMS --require-tensor-cores=true)
    endif()
    if(ARG_SAVED_KERNEL)
        list(APPEND ARG_PARAMS --for-saving=true)
    endif()
    if(ARG_SOURCES)
        set(ARG_FROM ${name}_generator)
        add_executable(${ARG_FROM} ${ARG_SOURCES})
        target_link_libraries(${ARG_FROM} PRIVATE Sylvite::Generator)
    endif()
    _sylvite_generate(${name} ${ARG_FROM} ${ARG_GENERATOR} "${ARG_PARAMS}" files)
    add_library(${name} STATIC ${files})
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_features(${name} PRIVATE cxx_std_17)
    target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/${name}>")
    target_link_libraries(${name} PUBLIC Sylvite::runtime)
    if(ARG_SAVED_KERNEL)
        _sylvite_save_kernel(${name} ${ARG_FROM} "${ARG_SAVED_KERNEL}")
    endif()
endfunction()
