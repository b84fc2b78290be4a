file(GLOB sources CONFIGURE_DEPENDS *.cpp chain/*.cpp contraction/*.cpp inductor/*.cpp rows/*.cpp saved/*.cpp tuning/*.cpp)
# Weak, so that a program can embed a table of its own.
_sylvite_write_tuning(${CMAKE_CURRENT_BINARY_DIR}/embedded_tuning.c "${SYLVITE_TUNING_TABLE}" "__attribute__((weak))")
list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/embedded_tuning.c)
add_library(sylvite_runtime STATIC ${sources} $<TARGET_OBJECTS:sylvite_planning> ops/operation.cpp ops/fp8_scales.cpp ops/lines.cpp
            ops/four_bit_weight.cpp)
add_library(Sylvite::runtime ALIAS sylvite_runtime)
set_target_properties(sylvite_runtime PROPERTIES EXPORT_NAME runtime)
sylvite_own_target(sylvite_runtime)
sylvite_compile_by_folder(sylvite_runtime)
target_compile_definitions(sylvite_runtime PRIVATE SYLVITE_VERSION="${PROJECT_VERSION}")
target_include_directories(sylvite_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Only headers: users link neither Halide nor CUDA.
target_include_directories(sylvite_runtime SYSTEM PRIVATE ${SYLVITE_CUDA_INCLUDE_DIR}
                           $<TARGET_PROPERTY:Halide::Runtime,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(sylvite_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS} stdc++ m)
install(TARGETS sylvite_runtime EXPORT SylviteTargets)
