cmake_minimum_required(VERSION 3.25)

file(STRINGS include/pullback/version.h version_line REGEX "kVersion")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(pullback VERSION ${version} LANGUAGES CXX)

include(GNUInstallDirs)
include(cmake/Cuda.cmake)

option(PULLBACK_HIP "Build the GPU kernels for AMD, with hipcc" OFF)
if(NOT DEFINED PULLBACK_CUDA AND NOT PULLBACK_HIP)
  pullback_find_nvcc(found_nvcc)
endif()
option(PULLBACK_CUDA "Build the GPU kernels for NVIDIA; on if nvcc 12 or later is found" ${found_nvcc})
find_path(PULLBACK_DLPACK_DIR dlpack/dlpack.h DOC "The folder that holds dlpack/dlpack.h")
if(PULLBACK_DLPACK_DIR AND PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  set(found_dlpack ON)
endif()
option(PULLBACK_C_API "Build libpullback_c; on if DLPack's header is found" ${found_dlpack})
option(PULLBACK_PYTHON "Build the Python module" OFF)
option(PULLBACK_BENCHMARKS "Build the benchmarks" OFF)
option(PULLBACK_WERROR "Treat warnings as errors" $ENV{PULLBACK_WERROR})
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests, which need GoogleTest" ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()

if(PULLBACK_CUDA)
  pullback_enable_cuda()
endif()

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
if(PULLBACK_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>
    $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()

# What all of the library's own sources are compiled with. Without contraction, an expression has
# the same bits wherever it is inlined.
add_library(pullback_internal INTERFACE)
target_include_directories(pullback_internal INTERFACE include src)
target_compile_features(pullback_internal INTERFACE cxx_std_20)
target_compile_options(pullback_internal INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-fast-math>")

add_subdirectory(src)

add_library(pullback $<TARGET_OBJECTS:pullback_host> ${pullback_simd_objects})
add_library(pullback::pullback ALIAS pullback)
target_compile_features(pullback PUBLIC cxx_std_20)
target_include_directories(pullback PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(pullback PRIVATE Threads::Threads ${CMAKE_DL_LIBS}
  $<BUILD_INTERFACE:pullback_internal>)
set_target_properties(pullback PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_subdirectory(src/gpu)

if(PULLBACK_C_API AND NOT PULLBACK_DLPACK_DIR)
  message(FATAL_ERROR "The C API needs dlpack/dlpack.h, 0.6 or later. Install libdlpack-dev (Debian, "
    "Ubuntu) or dlpack (conda-forge), or set PULLBACK_DLPACK_DIR.")
elseif(PULLBACK_C_API)
  add_subdirectory(src/c_api)
elseif(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  message(STATUS "Building without the C API. -DPULLBACK_C_API=ON asks for it.")
endif()
if(PULLBACK_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()
if(PULLBACK_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/gpu)
endif()
include(cmake/Sanitizers.cmake)
