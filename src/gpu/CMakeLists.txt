file(GLOB host CONFIGURE_DEPENDS backend.cpp */*.cpp)
file(GLOB kernels CONFIGURE_DEPENDS */*.cu)
include(${PROJECT_SOURCE_DIR}/cmake/Families.cmake)
pullback_family_sources(family_sources families cu [[
#include "gpu/common/family_table.h"
#include "gpu/sweep/kernel.h"
#include "gpu/sweep/lean_kernel.h"
#include "math/families/@family@.h"

namespace pullback::gpu {
template const GeneralKernels& family_kernels<GeneralKernels, math::families::@family@>(int);
template const LeanFormula& family_kernels<LeanFormula, math::families::@family@>(int);
}
]])
pullback_family_sources(row_family_sources row_families cu [[
#include "gpu/common/family_table.h"
#include "gpu/rows/kernel.h"
#include "math/row_families/@family@.h"

namespace pullback::gpu {
template const RowKernels& family_kernels<RowKernels, math::row_families::@family@>(int);
}
]])
list(PREPEND kernels ${family_sources} ${row_family_sources})
set(PULLBACK_GPU_SOURCES ${kernels} ${host} PARENT_SCOPE)

if(PULLBACK_HIP)
  # CMake's own HIP language does not find a ROCm that is laid out as Debian's is.
  find_program(PULLBACK_HIPCC hipcc REQUIRED)
  find_library(PULLBACK_HIP_RUNTIME amdhip64 REQUIRED)
  if(NOT DEFINED PULLBACK_HIP_ARCHITECTURES)
    set(known gfx90a)
    execute_process(COMMAND "${PULLBACK_HIPCC}" --offload-arch=gfx942 -fsyntax-only -x hip /dev/null
      RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
    if(NOT refused)
      list(APPEND known gfx942)
    endif()
    set(PULLBACK_HIP_ARCHITECTURES ${known} CACHE STRING "The AMD GPUs to compile for")
  endif()
  list(TRANSFORM PULLBACK_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE architectures)
  foreach(source IN LISTS kernels host)
    # Files in different folders may have one name.
    cmake_path(GET source FILENAME name)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${folder}_${name}.o")
    add_custom_command(OUTPUT "${object}" DEPENDS "${source}" DEPFILE "${object}.d" VERBATIM
      COMMAND "${PULLBACK_HIPCC}" ${architectures} -std=c++20 -O2 -fPIC -ffp-contract=off
        $<IF:$<BOOL:${PULLBACK_WERROR}>,-Werror,-Wno-error>
        "-I${PROJECT_SOURCE_DIR}/include" "-I${PROJECT_SOURCE_DIR}/src"
        -MD -MF "${object}.d" -c "${source}" -o "${object}")
    list(APPEND objects "${object}")
  endforeach()
  add_custom_target(pullback_gpu DEPENDS ${objects})
  add_dependencies(pullback pullback_gpu)
  target_sources(pullback PRIVATE ${objects})
  target_link_libraries(pullback PRIVATE "${PULLBACK_HIP_RUNTIME}")
elseif(PULLBACK_CUDA)
  include("${PROJECT_SOURCE_DIR}/cmake/CudaToolkit.cmake")
  pullback_find_cuda_toolkit(REQUIRED GLOBAL)
  add_library(pullback_gpu OBJECT ${kernels} ${host})
  set_target_properties(pullback_gpu PROPERTIES UNITY_BUILD ON)
  set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(pullback_gpu PRIVATE pullback_internal CUDA::cudart_static)
  # CMake 3.25 does not know nvcc's flag for C++20. The relaxation lets kernels use std::array.
  target_compile_options(pullback_gpu PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--fmad=false;--expt-relaxed-constexpr>")
  target_sources(pullback PRIVATE $<TARGET_OBJECTS:pullback_gpu>)
  target_link_libraries(pullback PRIVATE CUDA::cudart_static)
else()
  add_library(pullback_gpu OBJECT absent.cpp)
  target_link_libraries(pullback_gpu PRIVATE pullback_internal)
  target_sources(pullback PRIVATE $<TARGET_OBJECTS:pullback_gpu>)
endif()
