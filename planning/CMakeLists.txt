# Its objects go into both the runtime and the back end, so users have no further archive to link.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(sylvite_planning OBJECT ${sources})
sylvite_own_target(sylvite_planning)
sylvite_compile_by_folder(sylvite_planning)
target_include_directories(sylvite_planning PRIVATE ${PROJECT_SOURCE_DIR}/include)
