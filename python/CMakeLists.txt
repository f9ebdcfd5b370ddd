option(PULLBACK_JAX "Build the XLA handlers that pullback.jax needs" ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})

# Finds a package without importing it.
function(pullback_python_package_dir package variable)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations)"
    OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "The Python module needs the package ${package} in ${Python_EXECUTABLE}")
  endif()
  set(${variable} "${directory}" PARENT_SCOPE)
endfunction()

pullback_python_package_dir(nanobind nanobind_package)
pullback_python_package_dir(numpy numpy_package)
pullback_python_package_dir(tvm_ffi dlpack_package)

# Set each time, since pip's build environments move while a build folder stays.
set(nanobind_DIR "${nanobind_package}/cmake")
find_package(nanobind CONFIG REQUIRED)

# With -Os, which is nanobind's default, each copy of a Tensor would be a slow string instruction.
# nanobind takes the stable ABI only if the wheel's tag asked for its component above.
nanobind_add_module(pullback_python NB_SUPPRESS_WARNINGS NOMINSIZE STABLE_ABI
  src/argument.cpp
  src/dlpack.cpp
  src/interpreter.cpp
  src/invocation.cpp
  src/invocation_inputs.cpp
  src/invocation_outputs.cpp
  src/kernel.cpp
  src/library.cpp
  src/module.cpp
  src/numpy.cpp
  src/ops.cpp
  src/short_path.cpp
  src/torch.cpp
  src/unaligned.cpp)
set_target_properties(pullback_python PROPERTIES
  OUTPUT_NAME _core UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(pullback_python PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_include_directories(pullback_python SYSTEM PRIVATE
  "${numpy_package}/_core/include" "${dlpack_package}/include")
include("${PROJECT_SOURCE_DIR}/cmake/SmallCalls.cmake")
pullback_cheapen_small_calls(pullback_python)
target_link_libraries(pullback_python PRIVATE pullback::pullback ${CMAKE_DL_LIBS})
target_compile_definitions(pullback_python PRIVATE
  PULLBACK_ROCM=$<BOOL:${PULLBACK_HIP}> PULLBACK_PYTHON_XLA=$<BOOL:${PULLBACK_JAX}>)
# The frameworks bring their own CUDA runtimes, which must not be mixed with ours.
target_link_options(pullback_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

if(PULLBACK_JAX)
  pullback_python_package_dir(jaxlib jaxlib_package)
  target_sources(pullback_python PRIVATE src/xla.cpp)
  target_include_directories(pullback_python SYSTEM PRIVATE "${jaxlib_package}/include")
endif()

install(TARGETS pullback_python LIBRARY DESTINATION pullback COMPONENT python EXCLUDE_FROM_ALL)
