# The Python package: the whole C API as one shared library, beside the sources. build/python can be imported.

set(package ${CMAKE_CURRENT_BINARY_DIR}/sylvite)
# The objects of the runtime and of each operation are linked whole, so that no C function is left out.
get_target_property(libraries sylvite LINK_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
add_library(sylvite_python MODULE ${libraries})
set_target_properties(sylvite_python PROPERTIES OUTPUT_NAME sylvite LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(sylvite_python PRIVATE Sylvite::sylvite)
# It calls its own functions, even if the process holds another Sylvite.
target_link_options(sylvite_python PRIVATE LINKER:-Bsymbolic
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# With its own C++ library, the wheel needs none as new as the compiler's, which RHEL 9 and older conda environments lack.
# The runtime names -lstdc++ itself, which defeats -static-libstdc++, so that name must find the archive first.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a OUTPUT_VARIABLE archive OUTPUT_STRIP_TRAILING_WHITESPACE)
if(IS_ABSOLUTE "${archive}")
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/static)
    file(CREATE_LINK ${archive} ${CMAKE_CURRENT_BINARY_DIR}/static/libstdc++.a SYMBOLIC)
    # Parts of it that go unused would raise the glibc floor.
    target_link_options(sylvite_python PRIVATE -L${CMAKE_CURRENT_BINARY_DIR}/static LINKER:--gc-sections)
else()
    message(STATUS "libstdc++.a was not found, so the Python package needs this compiler's libstdc++.so")
endif()

file(MAKE_DIRECTORY ${package})
foreach(entry __init__.py _library.py py.typed torch)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sylvite/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
install(TARGETS sylvite_python DESTINATION sylvite COMPONENT python EXCLUDE_FROM_ALL)
