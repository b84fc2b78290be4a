# Finds a Python package's folder, without importing it.
function(_sylvite_package_folder python package variable)
    execute_process(COMMAND "${python}" -c
                            "import importlib.util as u; print([*u.find_spec('${package}').submodule_search_locations][0])"
                    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    set(${variable} "${folder}" PARENT_SCOPE)
endfunction()
