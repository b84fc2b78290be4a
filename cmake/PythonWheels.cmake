# In a wheel's build, Halide and CUDA come from the wheels that pyproject.toml asks for.

function(_sylvite_package_folder package variable)
    execute_process(COMMAND "${Python_EXECUTABLE}" -c
                            "import importlib.util as u; print([*u.find_spec('${package}').submodule_search_locations][0])"
                    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

_sylvite_package_folder(halide halide_folder)
file(GLOB Halide_DIR "${halide_folder}/lib*/cmake/Halide")
file(GLOB HalideHelpers_DIR "${halide_folder}/lib*/cmake/HalideHelpers")
if(NOT CUDAToolkit_ROOT)
    _sylvite_package_folder(nvidia.cu13 CUDAToolkit_ROOT)
endif()
