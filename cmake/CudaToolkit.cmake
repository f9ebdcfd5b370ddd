# find_package(CUDAToolkit ...), for the build and for the installed package. Debian 12's CMake 3.25.1
# fails on a toolkit without nvToolsExt, such as CUDA 13, in a project that requires CMake 3.25.
function(pullback_find_cuda_toolkit)
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(CUDAToolkit ${ARGN})
endfunction()
