# All of the library but its GPU back end, as objects that the GPU emulator's tests link too.

# A small file spends most of its time on the standard headers, so they are compiled in groups.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
function(group_sources variable group)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  set(${variable} ${${variable}} ${sources} PARENT_SCOPE)
endfunction()

group_sources(host_sources base core/*.cpp plan/*.cpp math/*.cpp registry/*.cpp)
group_sources(host_sources ops ops/*.cpp)
group_sources(host_sources cpu
  cpu/*.cpp cpu/runtime/*.cpp cpu/tiles/*.cpp cpu/sweep/*.cpp cpu/rows/*.cpp cpu/move/*.cpp
  cpu/pairs/*.cpp)
add_library(pullback_host OBJECT ${host_sources})
set_target_properties(pullback_host PROPERTIES UNITY_BUILD_MODE GROUP)
target_link_libraries(pullback_host PUBLIC pullback_internal Threads::Threads)
# The library is only worth having optimised, so it is even where a parent project sets no build type.
include("${PROJECT_SOURCE_DIR}/cmake/SmallCalls.cmake")
pullback_cheapen_small_calls(pullback_host)

# A thread with a stack of 128 KiB can call every op. Large buffers belong in a Workspace.
if(NOT PULLBACK_SANITIZE)
  set(small_frames -Wframe-larger-than=32768)
endif()
target_compile_options(pullback_host PRIVATE ${small_frames})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_targets avx512 avx2 sse4)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(all_targets neon)
else()
  set(all_targets portable)
endif()
set(PULLBACK_TARGETS "${all_targets}" CACHE STRING "The instruction sets to build loops for")
set(highway_avx512 HWY_BASELINE_TARGETS=HWY_AVX3)
set(highway_avx2 HWY_BASELINE_TARGETS=HWY_AVX2)
set(highway_sse4 HWY_BASELINE_TARGETS=HWY_SSE4)
set(highway_neon "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
set(highway_portable HWY_BASELINE_TARGETS=HWY_EMU128 HWY_BROKEN_EMU128=0 PULLBACK_INLINED=)

include(${PROJECT_SOURCE_DIR}/cmake/Highway.cmake)
group_sources(simd_sources loops cpu/simd/*.cpp cpu/*/simd/*.cpp)
include(${PROJECT_SOURCE_DIR}/cmake/Families.cmake)
pullback_family_sources(family_sources families cpp [[
#include "cpu/sweep/simd/formula_loops.h"

HWY_BEFORE_NAMESPACE();
#include "math/families/@family@.h"

namespace pullback::cpu::PULLBACK_TARGET {
template const FormulaLoops& family_loops<math::families::@family@>(int, DType);
}
HWY_AFTER_NAMESPACE();
]])
pullback_family_sources(row_family_sources row_families cpp [[
#include "cpu/rows/simd/row_loops.h"

HWY_BEFORE_NAMESPACE();
#include "math/row_families/@family@.h"

namespace pullback::cpu::PULLBACK_TARGET {
template const RowLoops& row_family_loops<math::row_families::@family@>(int, DType);
}
HWY_AFTER_NAMESPACE();
]])
list(APPEND family_sources ${row_family_sources})
# In a group, a change to one formula would rebuild the others too.
set_source_files_properties(${family_sources} cpu/sweep/simd/tables.cpp cpu/rows/simd/tables.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
foreach(target IN LISTS PULLBACK_TARGETS)
  if(NOT DEFINED highway_${target})
    message(FATAL_ERROR "PULLBACK_TARGETS must be among ${all_targets}, got ${target}")
  endif()
  add_library(pullback_${target} OBJECT ${family_sources} ${simd_sources})
  set_target_properties(pullback_${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  target_link_libraries(pullback_${target} PRIVATE pullback_internal)
  target_include_directories(pullback_${target} SYSTEM PRIVATE ${highway_include_dir})
  target_compile_definitions(pullback_${target} PRIVATE ${highway_${target}}
    HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES HWY_IS_DEBUG_BUILD=0
    PULLBACK_TARGET=${target} PULLBACK_TARGET_NAME="${target}")
  # Loops are unrolled by hand, so -O3 adds only build time. Buffers are bytes read as many types.
  # GCC needs leave to keep a struct of a dozen vectors in registers.
  target_compile_options(pullback_${target} PRIVATE -O2 -fno-strict-aliasing -Wno-psabi
    ${small_frames}
    $<$<CXX_COMPILER_ID:GNU>:--param=sra-max-scalarization-size-Ospeed=4096>)
  # Tables of loops are instantiated in files of their own, which hold no function.
  target_compile_options(pullback_${target} PRIVATE
    "$<$<CXX_COMPILER_ID:Clang>:-Wno-undefined-var-template;-Wno-pragma-clang-attribute>")
  # GCC would make constants from integers inside the loops, where a load takes no vector pipe.
  # clang-tidy refuses the flag.
  if(target MATCHES "avx" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
      AND NOT CMAKE_EXPORT_COMPILE_COMMANDS)
    target_compile_options(pullback_${target} PRIVATE -mtune-ctrl=^inter_unit_moves_to_vec)
  endif()
  # Only old processors run these loops, so they go without passes that cost much and give little.
  if(target STREQUAL "sse4" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_options(pullback_${target} PRIVATE -fno-tree-vrp -fno-tree-pta -fno-tree-pre
      -fno-gcse -fno-expensive-optimizations -fno-schedule-insns2)
  endif()
  # Parsing the intrinsics takes two seconds a file. ccache and clang-tidy need the plain header.
  if(target MATCHES "avx|sse" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
      AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT CMAKE_EXPORT_COMPILE_COMMANDS)
    target_precompile_headers(pullback_${target} PRIVATE cpu/simd/storage.h)
  endif()

  string(TOUPPER ${target} upper)
  target_compile_definitions(pullback_host PRIVATE PULLBACK_HAS_${upper})
  target_link_libraries(pullback_host INTERFACE $<TARGET_OBJECTS:pullback_${target}>)
  add_dependencies(pullback_host pullback_${target})
  list(APPEND pullback_simd_objects $<TARGET_OBJECTS:pullback_${target}>)
endforeach()
set(pullback_simd_objects ${pullback_simd_objects} PARENT_SCOPE)
