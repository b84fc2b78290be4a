# Pipelines unlike the shipped ones, built as a user would build them.

add_executable(test_generators chains.cpp contractions.cpp conversions.cpp engine_forms.cpp extremes.cpp loop_nests.cpp plain_halide.cpp random_expressions.cpp rows.cpp saved.cpp unscheduled.cpp)
target_link_libraries(test_generators PRIVATE Sylvite::Generator)
sylvite_use_halide_header(test_generators)
sylvite_compile_by_folder(test_generators)

macro(add_test_pipeline name)
    sylvite_add_library(${name} FROM test_generators ${ARGN})
    list(APPEND test_pipelines ${name})
endmacro()

foreach(name shifted_product gated_product conversions blur histogram scan transpose lane_sums arg_max row_scans noise
             min_max_scale three_routes special_values corners matrix_total windowed_product)
    add_test_pipeline(${name})
endforeach()
foreach(name slopes pyramid row_by_row awkward_names product_of_lines cached_product block_totals)
    add_test_pipeline(${name})
endforeach()
foreach(tensor input output)
    add_test_pipeline(slopes_from_${tensor} GENERATOR slopes PARAMS declared=${tensor})
    add_test_pipeline(auto_slopes_from_${tensor} GENERATOR slopes AUTOSCHEDULER Sylvite::TensorCores PARAMS declared=${tensor})
endforeach()
add_test_pipeline(rolled_pairs GENERATOR rolled_product)
add_test_pipeline(rolled_by_three GENERATOR rolled_product PARAMS period=16 shift=3)
add_test_pipeline(staged_total GENERATOR matrix_total PARAMS staged=true)
foreach(seed 1 2 3)
    add_test_pipeline(random_${seed} GENERATOR random_expressions PARAMS seed=${seed})
endforeach()
foreach(autoscheduler Anderson2021 Mullapudi2016 Li2018)
    foreach(generator matmul softmax)
        string(TOLOWER ${generator}_${autoscheduler} name)
        add_test_pipeline(${name} GENERATOR unscheduled_${generator} AUTOSCHEDULER Halide::${autoscheduler})
    endforeach()
endforeach()

foreach(spelling normalised where sigmoid turned)
    add_test_pipeline(chain_${spelling} GENERATOR chain_spelling PARAMS spelling=${spelling} REQUIRE_TENSOR_CORES)
endforeach()
add_test_pipeline(chain_documents GENERATOR chain_spelling AUTOSCHEDULER Sylvite::TensorCores PARAMS spelling=documents
                  REQUIRE_TENSOR_CORES)

set(few autoscheduler.variants=2)
add_test_pipeline(auto_classifier GENERATOR plain_classifier AUTOSCHEDULER Sylvite::TensorCores PARAMS ${few})
add_test_pipeline(auto_smoothed GENERATOR plain_smoothed AUTOSCHEDULER Sylvite::TensorCores PARAMS ${few})
add_test_pipeline(auto_linear GENERATOR plain_linear AUTOSCHEDULER Sylvite::TensorCores)
add_test_pipeline(scaled_product SAVED_KERNEL "${PROJECT_BINARY_DIR}/bin/scaled product.sylvite")
add_test_pipeline(auto_softmax GENERATOR unscheduled_softmax AUTOSCHEDULER Sylvite::TensorCores)
add_test_pipeline(auto_float_product GENERATOR plain_float_product AUTOSCHEDULER Sylvite::TensorCores)
add_test_pipeline(auto_centred GENERATOR plain_centred AUTOSCHEDULER Sylvite::TensorCores PARAMS autoscheduler.fallback=Li2018)
add_test_pipeline(auto_unestimated GENERATOR plain_float_product AUTOSCHEDULER Sylvite::TensorCores PARAMS estimated=false)

# The autoscheduler's source must compile, and give the same variants.
sylvite_add_library(pasted_smoothed GENERATOR plain_smoothed SOURCES plain_halide.cpp)
target_compile_definitions(pasted_smoothed_generator PRIVATE PASTED_SCHEDULE)
target_compile_options(pasted_smoothed_generator PRIVATE -O0)
foreach(name auto_smoothed auto_float_product)
    target_include_directories(pasted_smoothed_generator PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_dependencies(pasted_smoothed_generator ${name})
endforeach()
sylvite_add_library(pasted_float_product GENERATOR plain_float_product FROM pasted_smoothed_generator)

# Halide's own build, with its own runtime, to share a process with.
add_executable(stock_generator stock.cpp plain_halide.cpp)
target_compile_options(stock_generator PRIVATE -O0)
target_link_libraries(stock_generator PRIVATE Halide::Generator)
add_halide_runtime(stock_runtime TARGETS host-cuda)
add_halide_library(stock FROM stock_generator USE_RUNTIME stock_runtime)
foreach(name classifier smoothed)
    add_halide_library(halide_${name} FROM stock_generator GENERATOR plain_${name} USE_RUNTIME stock_runtime FEATURES cuda
                       AUTOSCHEDULER Sylvite::TensorCores PARAMS ${few} autoscheduler.sms=80,90a SCHEDULE ${name}_schedule)
endforeach()

set(test_pipelines ${test_pipelines} pasted_smoothed pasted_float_product stock halide_classifier halide_smoothed PARENT_SCOPE)
