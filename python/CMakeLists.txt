# The Python package: the whole C API as one shared library, and its operators for PyTorch as another, beside the
# sources. build/python can be imported.

set(package ${CMAKE_CURRENT_BINARY_DIR}/sylvite)
# The objects of the runtime and of each operation are linked whole, so that no C function is left out.
get_target_property(libraries sylvite LINK_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
add_library(sylvite_shared SHARED ${libraries} services/services.cpp ../tools/tune/table_file.cpp)
sylvite_own_target(sylvite_shared)
set_target_properties(sylvite_shared PROPERTIES OUTPUT_NAME sylvite LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(sylvite_shared PRIVATE Sylvite::sylvite)
# It calls its own functions, even if the process holds another Sylvite.
target_link_options(sylvite_shared PRIVATE LINKER:-Bsymbolic
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# With its own C++ library, the wheel needs none as new as the compiler's, which RHEL 9 and older conda environments lack.
# The runtime names -lstdc++ itself, which defeats -static-libstdc++, so that name must find the archive first.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a OUTPUT_VARIABLE archive OUTPUT_STRIP_TRAILING_WHITESPACE)
if(IS_ABSOLUTE "${archive}")
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/static)
    file(CREATE_LINK ${archive} ${CMAKE_CURRENT_BINARY_DIR}/static/libstdc++.a SYMBOLIC)
    # Parts of it that go unused would raise the glibc floor.
    target_link_options(sylvite_shared PRIVATE -L${CMAKE_CURRENT_BINARY_DIR}/static LINKER:--gc-sections)
else()
    message(STATUS "libstdc++.a was not found, so the Python package needs this compiler's libstdc++.so")
endif()

file(MAKE_DIRECTORY ${package})
foreach(entry __init__.py py.typed torch)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sylvite/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

# sylvite.compiler holds the plugin, and what a library is compiled and linked with.
file(MAKE_DIRECTORY ${package}/compiler/lib)
file(GLOB modules CONFIGURE_DEPENDS sylvite/compiler/*.py)
foreach(entry IN LISTS modules ITEMS ${PROJECT_SOURCE_DIR}/include)
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK ${entry} ${package}/compiler/${name} SYMBOLIC)
endforeach()
foreach(name libautoschedule_tensorcores.so libsylvite_runtime.a)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/${name} ${package}/compiler/lib/${name} SYMBOLIC)
endforeach()
if(SKBUILD)
    set_target_properties(sylvite_autoscheduler PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF
                          INSTALL_RPATH "$ORIGIN;$ORIGIN/../../../halide/lib64;$ORIGIN/../../../nvidia/cu13/lib")
endif()
install(TARGETS sylvite_autoscheduler sylvite_runtime DESTINATION sylvite/compiler/lib COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION sylvite/compiler COMPONENT python EXCLUDE_FROM_ALL)

set(SYLVITE_TORCH_PYTHON "" CACHE FILEPATH "A Python with PyTorch, and for the tests all of scripts/requirements-python.txt")
if(NOT SYLVITE_TORCH_PYTHON)
    message(STATUS "SYLVITE_TORCH_PYTHON is not set, so the Python package is left out")
    return()
endif()
include(${PROJECT_SOURCE_DIR}/cmake/PackageFolder.cmake)
_sylvite_package_folder(${SYLVITE_TORCH_PYTHON} torch torch_folder)

# It throws exceptions to PyTorch, so unlike the C API it shares PyTorch's C++ library.
file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
add_library(sylvite_python MODULE ${sources})
sylvite_own_target(sylvite_python)
add_dependencies(sylvite_python sylvite_autoscheduler)
sylvite_compile_by_folder(sylvite_python)
set_target_properties(sylvite_python PROPERTIES OUTPUT_NAME sylvite_torch LIBRARY_OUTPUT_DIRECTORY ${package}
                      CXX_VISIBILITY_PRESET hidden BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
target_include_directories(sylvite_python PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(sylvite_python SYSTEM PRIVATE ${torch_folder}/include)
# Only PyTorch 2.11's stable ABI, which every later version keeps.
target_compile_definitions(sylvite_python PRIVATE TORCH_TARGET_VERSION=0x020b000000000000)
target_link_directories(sylvite_python PRIVATE ${torch_folder}/lib)
# libtorch leads to libtorch_cuda, where there is one.
target_link_libraries(sylvite_python PRIVATE sylvite_shared -Wl,--no-as-needed torch torch_cpu)
install(TARGETS sylvite_shared sylvite_python DESTINATION sylvite COMPONENT python EXCLUDE_FROM_ALL)
