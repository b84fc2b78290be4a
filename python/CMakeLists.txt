# The Python package: the whole C API as one shared library, beside the sources. build/python can be imported.

set(package ${CMAKE_CURRENT_BINARY_DIR}/sylvite)
add_library(sylvite_python MODULE flat_calls.cpp)
sylvite_own_target(sylvite_python)
set_target_properties(sylvite_python PROPERTIES OUTPUT_NAME sylvite LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(sylvite_python PRIVATE Sylvite::sylvite)
set(functions version get_device load_tuning matmul linear reduce softmax quantize)
list(TRANSFORM functions PREPEND LINKER:--undefined=sylvite_)
# It calls its own functions, even if the process holds another Sylvite.
target_link_options(sylvite_python PRIVATE ${functions} LINKER:-Bsymbolic
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

file(MAKE_DIRECTORY ${package})
foreach(entry __init__.py _library.py py.typed torch)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sylvite/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
install(TARGETS sylvite_python DESTINATION sylvite COMPONENT python EXCLUDE_FROM_ALL)
