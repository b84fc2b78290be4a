# Folds over tuples, built as a user would build them.

add_executable(fold_generators generators.cpp)
target_link_libraries(fold_generators PRIVATE Sylvite::Generator)
sylvite_use_halide_header(fold_generators)

macro(add_autoscheduled generator)
    foreach(type ${ARGN})
        sylvite_add_library(${generator}_${type} FROM fold_generators GENERATOR ${generator}
                            AUTOSCHEDULER Sylvite::TensorCores PARAMS x.type=${type})
        list(APPEND fold_pipelines ${generator}_${type})
    endforeach()
endmacro()
add_autoscheduled(row_argmax bfloat16)
add_autoscheduled(row_variance bfloat16)

# The families share these folds' code, so the rest are compiled for one.
if("90a" IN_LIST SYLVITE_SMS)
    set(SYLVITE_SMS 90a)
endif()
add_autoscheduled(row_argmax float32 int8 float64)
add_autoscheduled(row_variance float32)
foreach(name tied_selections nan_selections row_statistics row_trend standardise)
    sylvite_add_library(${name} FROM fold_generators)
    list(APPEND fold_pipelines ${name})
endforeach()

add_executable(folds_tests folds_test.cpp)
sylvite_own_target(folds_tests)
target_compile_options(folds_tests PRIVATE -O1)
target_link_libraries(folds_tests PRIVATE sylvite_tool_support ${fold_pipelines} Catch2::Catch2WithMain)
catch_discover_tests(folds_tests PROPERTIES SKIP_RETURN_CODE 4)

add_executable(time_folds EXCLUDE_FROM_ALL time_folds.cpp)
sylvite_own_target(time_folds)
target_link_libraries(time_folds PRIVATE sylvite_tool_support ${fold_pipelines})
