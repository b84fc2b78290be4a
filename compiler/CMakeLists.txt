file(GLOB_RECURSE embedded RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ../backend/device/*.cuh ../abi/*.h)
list(JOIN embedded "," embedded_argument)
list(TRANSFORM embedded PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(
    OUTPUT embedded.cpp
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFILES=${embedded_argument} -DOUTPUT=embedded.cpp
            -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${embedded} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    VERBATIM)

# Users link one archive for all three layers.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ../backend/*.cpp ../schedules/*.cpp *.cpp)
list(FILTER sources EXCLUDE REGEX "/compiler/(main|plugin|python/[a-z_]+)\\.cpp$")
add_library(sylvite_backend STATIC ${sources} embedded.cpp $<TARGET_OBJECTS:sylvite_planning>)
sylvite_use_halide_header(sylvite_backend)
sylvite_compile_by_folder(sylvite_backend)
target_compile_features(sylvite_backend PUBLIC cxx_std_17)
target_include_directories(sylvite_backend PUBLIC
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/backend/include;${PROJECT_SOURCE_DIR}/schedules/include;${PROJECT_SOURCE_DIR}/include>"
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(sylvite_backend SYSTEM PRIVATE ${SYLVITE_CUDA_INCLUDE_DIR})
# The installed package finds these two only when they are needed, so it must not insist on them.
target_link_libraries(sylvite_backend PUBLIC $<TARGET_NAME_IF_EXISTS:Halide::Halide> $<TARGET_NAME_IF_EXISTS:Sylvite::nvrtc>
                                             ${CMAKE_DL_LIBS})
set_target_properties(sylvite_backend PROPERTIES EXPORT_NAME backend)

add_library(sylvite_generator_main STATIC main.cpp)
add_library(Sylvite::Generator ALIAS sylvite_generator_main)
sylvite_use_halide_header(sylvite_generator_main)
target_link_libraries(sylvite_generator_main PUBLIC sylvite_backend)
set_target_properties(sylvite_generator_main PROPERTIES EXPORT_NAME Generator)

# Python's generators reach the back end through the plugin too, so that the wheel holds it once.
file(GLOB bridge CONFIGURE_DEPENDS python/*.cpp)
add_library(sylvite_autoscheduler MODULE plugin.cpp ${bridge})
add_library(Sylvite::TensorCores ALIAS sylvite_autoscheduler)
sylvite_use_halide_header(sylvite_autoscheduler)
sylvite_compile_by_folder(sylvite_autoscheduler)
list(JOIN SYLVITE_SMS "," sms)
set_source_files_properties(plugin.cpp PROPERTIES COMPILE_DEFINITIONS "SYLVITE_SMS=\"${sms}\"")
target_link_libraries(sylvite_autoscheduler PRIVATE sylvite_backend)
target_link_options(sylvite_autoscheduler PRIVATE -s)
set_target_properties(sylvite_autoscheduler PROPERTIES EXPORT_NAME TensorCores OUTPUT_NAME autoschedule_tensorcores
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS sylvite_autoscheduler sylvite_backend sylvite_generator_main EXPORT SylviteTargets
        LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
