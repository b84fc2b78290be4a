# In a wheel's build, Halide, CUDA and PyTorch come from the wheels that pyproject.toml asks for.

include(${CMAKE_CURRENT_LIST_DIR}/PackageFolder.cmake)
set(SYLVITE_TORCH_PYTHON "${Python_EXECUTABLE}" CACHE FILEPATH "" FORCE)

_sylvite_package_folder("${Python_EXECUTABLE}" halide halide_folder)
file(GLOB Halide_DIR "${halide_folder}/lib*/cmake/Halide")
file(GLOB HalideHelpers_DIR "${halide_folder}/lib*/cmake/HalideHelpers")
if(NOT CUDAToolkit_ROOT)
    _sylvite_package_folder("${Python_EXECUTABLE}" nvidia.cu13 CUDAToolkit_ROOT)
endif()
