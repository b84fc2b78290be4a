# Random formulas. A kit is a folder of build/formulas with what run_formulas.py needs to build each of some seeds.

set(SYLVITE_FORMULA_SEEDS "0-249" CACHE STRING "The seeds of the target formulas_many: a list of numbers and ranges")
file(GLOB scripts CONFIGURE_DEPENDS *.py)

function(add_kit name seeds)
    set(kit ${PROJECT_BINARY_DIR}/formulas/${name})
    list(JOIN seeds " " text)
    file(CONFIGURE OUTPUT ${kit}/seeds.txt CONTENT "${text}")
    foreach(header pipeline.h runtime.h)
        configure_file(${PROJECT_SOURCE_DIR}/include/sylvite/${header} ${kit}/include/sylvite/${header} COPYONLY)
    endforeach()
    add_custom_command(OUTPUT ${name}.cpp
                       COMMAND ${SYLVITE_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/draw_formula.py ${seeds} --output ${name}.cpp
                       DEPENDS ${scripts} VERBATIM)

    add_library(formulas_${name}_runtime SHARED ${ARGN} $<TARGET_OBJECTS:sylvite_runtime> $<TARGET_OBJECTS:sylvite_planning>)
    target_link_libraries(formulas_${name}_runtime PRIVATE Sylvite::runtime -s)
    set_target_properties(formulas_${name}_runtime PROPERTIES OUTPUT_NAME formula_runtime LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${kit})

    add_executable(formulas_${name} ${ARGN} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
    target_link_libraries(formulas_${name} PRIVATE Sylvite::Generator -s)
    sylvite_use_halide_header(formulas_${name})
    set_target_properties(formulas_${name} PROPERTIES OUTPUT_NAME formula_generators RUNTIME_OUTPUT_DIRECTORY ${kit})
    add_dependencies(formulas_${name} formulas_${name}_runtime)
endfunction()

add_kit(many "${SYLVITE_FORMULA_SEEDS}" EXCLUDE_FROM_ALL)
# Between them, these have each kind of operand, index, sink and schedule: see `draw_formula.py --list`.
add_kit(sample "37;49;60;63;70;72;90;123;175;192;207;208;209")

set(run ${SYLVITE_TORCH_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/run_formulas.py --kit ${PROJECT_BINARY_DIR}/formulas/sample
        --fatbinary ${SYLVITE_FATBINARY} --compiler ${CMAKE_CXX_COMPILER} --verbose --timeout 120 --build-timeout 600)
# Each formula is compiled for one SM, and they take the SMs in turn.
add_test(NAME "random formulas match, compile, and agree with float64 on the CPU" COMMAND ${run} --cpu --sms ${SYLVITE_SMS})
add_test(NAME "random formulas agree with float64 on the GPU" COMMAND ${run})
set_tests_properties("random formulas agree with float64 on the GPU" PROPERTIES SKIP_RETURN_CODE 4)
