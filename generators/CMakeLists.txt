# The shipped kernels: one static library for each operation, and Sylvite::sylvite for them all.

function(ship library pipeline generator)
    set(known_pipelines ${known_pipelines} ${pipeline} PARENT_SCOPE)
    if(NOT pipeline MATCHES "${SYLVITE_PIPELINES}")
        return()
    endif()
    _sylvite_generate(sylvite_${pipeline} sylvite_generators ${generator} "${ARGN}" files)
    set(${library}_files ${${library}_files} ${files} PARENT_SCOPE)
    set(${library}_pipelines ${${library}_pipelines} ${pipeline} PARENT_SCOPE)
    set(all_pipelines ${all_pipelines} ${pipeline} PARENT_SCOPE)
endfunction()
include(pipelines.cmake)
list(JOIN known_pipelines "\n" names)
file(CONFIGURE OUTPUT pipelines.txt CONTENT "@names@\n" @ONLY) # For scripts/build.sh.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(sylvite_generators ${sources})
target_link_libraries(sylvite_generators PRIVATE Sylvite::Generator)
sylvite_use_halide_header(sylvite_generators)
sylvite_compile_by_folder(sylvite_generators)

# Defines `<list>_pipelines` for the runtime. A program links only the lists that it reaches.
function(add_shipped_library target list)
    list(TRANSFORM ${list}_pipelines REPLACE ".+" "extern \"C\" const sylvite_pipeline *sylvite_\\0_pipeline();"
         OUTPUT_VARIABLE declarations)
    list(TRANSFORM ${list}_pipelines REPLACE ".+" "sylvite_\\0_pipeline, " OUTPUT_VARIABLE entries)
    string(REPLACE ";;" ";\n" declarations "${declarations}")
    list(JOIN entries "" entries)
    configure_file(pipeline_list.cpp.in ${list}_pipelines.cpp @ONLY)
    add_library(${target} STATIC ${CMAKE_CURRENT_BINARY_DIR}/${list}_pipelines.cpp ${ARGN})
    target_link_libraries(${target} PUBLIC sylvite_runtime)
    sylvite_own_target(${target})
    install(TARGETS ${target} EXPORT SylviteTargets)
endfunction()

add_shipped_library(sylvite all ../runtime/ops/catalog.cpp)
add_library(Sylvite::sylvite ALIAS sylvite)
foreach(library IN LISTS libraries)
    add_shipped_library(sylvite_${library} ${library} ../runtime/ops/${library}.cpp ${${library}_files})
    add_library(Sylvite::${library} ALIAS sylvite_${library})
    set_target_properties(sylvite_${library} PROPERTIES EXPORT_NAME ${library})
    target_link_libraries(sylvite PUBLIC sylvite_${library})
endforeach()

list(TRANSFORM libraries PREPEND -lsylvite_ OUTPUT_VARIABLE link_flags)
list(JOIN link_flags " " link_flags)
set(SYLVITE_LINK_FLAGS "-lsylvite ${link_flags} -lsylvite_runtime" PARENT_SCOPE)
