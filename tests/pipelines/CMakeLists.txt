# Pipelines unlike the shipped ones, built as a user would build them.

add_executable(test_generators contractions.cpp conversions.cpp loop_nests.cpp random_expressions.cpp rows.cpp unscheduled.cpp)
target_link_libraries(test_generators PRIVATE Sylvite::Generator)
sylvite_use_halide_header(test_generators)

macro(add_test_pipeline name)
    sylvite_add_library(${name} FROM test_generators ${ARGN})
    list(APPEND test_pipelines ${name})
endmacro()

foreach(name shifted_product gated_product conversions blur histogram scan transpose lane_sums arg_max min_max_scale three_routes)
    add_test_pipeline(${name})
endforeach()
foreach(seed 1 2 3)
    add_test_pipeline(random_${seed} GENERATOR random_expressions PARAMS seed=${seed})
endforeach()
foreach(autoscheduler Anderson2021 Mullapudi2016 Li2018)
    foreach(generator matmul softmax)
        string(TOLOWER ${generator}_${autoscheduler} name)
        add_test_pipeline(${name} GENERATOR unscheduled_${generator} AUTOSCHEDULER Halide::${autoscheduler})
    endforeach()
endforeach()

# Halide's own build, with its own runtime, to share a process with.
add_executable(stock_generator stock.cpp)
target_link_libraries(stock_generator PRIVATE Halide::Generator)
add_halide_library(stock FROM stock_generator)

set(test_pipelines ${test_pipelines} stock PARENT_SCOPE)
