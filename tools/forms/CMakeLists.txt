# One plain Halide generator for each form of product, autoscheduled, in the library that time_forms.py loads.

set(SYLVITE_FORMS ".*" CACHE STRING "sylvite_forms holds only the forms whose names match this regular expression")
set(SYLVITE_FORMS_PARAMS "" CACHE STRING "More PARAMS for each form, such as autoscheduler.variants=4")

add_executable(form_generators axes.cpp chains.cpp indices.cpp operands.cpp sinks.cpp
               ../../examples/06_convolution/generator.cpp ../../examples/07_attention_variant/generator.cpp)
target_link_libraries(form_generators PRIVATE Sylvite::Generator)
sylvite_use_halide_header(form_generators)
sylvite_compile_by_folder(form_generators)

add_library(sylvite_forms MODULE $<TARGET_OBJECTS:sylvite_runtime>)
set_target_properties(sylvite_forms PROPERTIES LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(sylvite_forms PRIVATE Sylvite::runtime)
target_link_options(sylvite_forms PRIVATE -s)

# What follows `generator` is its parameters.
function(add_form name generator)
    if(NOT name MATCHES "${SYLVITE_FORMS}")
        return()
    endif()
    sylvite_add_library(form_${name} FROM form_generators GENERATOR ${generator} AUTOSCHEDULER Sylvite::TensorCores
                        PARAMS ${ARGN} ${SYLVITE_FORMS_PARAMS} REQUIRE_TENSOR_CORES)
    target_link_libraries(sylvite_forms PRIVATE form_${name})
    target_link_options(sylvite_forms PRIVATE LINKER:--undefined=form_${name}_pipeline)
endfunction()

foreach(name plain batch reduced_axes free_axes split_heads convolution convolution_3d grouped_keys gathered_rows
             weight_by_batch weight_by_row int4 int8 fp32 two_outputs squares_beside squares_alone interleaved_gate
             fp8_blocks alibi documents)
    add_form(${name} ${name})
endforeach()
add_form(reduced_axes_apart reduced_axes apart=true)
add_form(fp32_n_major fp32 n_major=true)
add_form(tf32 fp32 autoscheduler.tf32=true)
add_form(rotary_pairs rotary)
add_form(rotary_halves rotary by_halves=true)
