option(PULLBACK_EMULATE_GPU "Build the GPU's source for the host, to test it without a GPU" OFF)

find_package(GTest REQUIRED)

add_executable(pullback_no_gpu_tests no_gpu_test.cpp)
target_link_libraries(pullback_no_gpu_tests PRIVATE pullback::pullback GTest::gtest_main)
add_test(NAME no_gpu COMMAND pullback_no_gpu_tests)
set_tests_properties(no_gpu PROPERTIES ENVIRONMENT "CUDA_VISIBLE_DEVICES=-1;HIP_VISIBLE_DEVICES=-1")

set(tests main.cpp device.cpp graph_test.cpp huge_test.cpp lean_test.cpp neighbours_test.cpp
  runtime_test.cpp threads_test.cpp tiles_test.cpp walks_test.cpp xla_scratch_test.cpp)
set(CMAKE_UNITY_BUILD ON)

if(PULLBACK_CUDA)
  add_executable(pullback_gpu_tests ${tests})
  target_link_libraries(pullback_gpu_tests PRIVATE
    pullback_cases pullback::pullback pullback_internal CUDA::cudart_static)
  target_include_directories(pullback_gpu_tests PRIVATE ${PROJECT_SOURCE_DIR}/python)
  target_compile_options(pullback_gpu_tests PRIVATE -O0)
endif()

if(PULLBACK_EMULATE_GPU)
  find_package(Boost REQUIRED COMPONENTS context)
  add_library(pullback_stand_in INTERFACE)
  target_include_directories(pullback_stand_in INTERFACE emulator .)
  target_compile_definitions(pullback_stand_in INTERFACE PULLBACK_EMULATED)
  target_link_libraries(pullback_stand_in INTERFACE pullback_internal)

  # Only the code under test pays for the sanitizers. A kernel's arrays are std::arrays, whose
  # indices the assertions check. ASan alone finds bad pointers, in far less compile time.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all
    -fno-sanitize=null,object-size,pointer-overflow,vptr)
  set(kernels ${PULLBACK_GPU_SOURCES})
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(pullback_emulated OBJECT ${PULLBACK_GPU_SOURCES})
  target_compile_definitions(pullback_emulated PRIVATE _GLIBCXX_ASSERTIONS)
  target_compile_options(pullback_emulated PRIVATE
    ${sanitizers} -O1 -g1 -fno-strict-aliasing -fno-sanitize-address-use-after-scope)
  target_link_libraries(pullback_emulated PRIVATE pullback_stand_in)

  add_library(pullback_emulator OBJECT emulator/cuda_runtime.cpp emulator/grid.cpp emulator/sfu.cpp)
  target_link_libraries(pullback_emulator PRIVATE pullback_stand_in Boost::context)

  add_executable(pullback_emulated_tests
    ${tests} emulator_test.cpp launches_test.cpp sfu_test.cpp
    $<TARGET_OBJECTS:pullback_host> ${pullback_simd_objects})
  target_include_directories(pullback_emulated_tests PRIVATE ${PROJECT_SOURCE_DIR}/python)
  target_compile_options(pullback_emulated_tests PRIVATE -O0)
  target_link_options(pullback_emulated_tests PRIVATE ${sanitizers})
  target_link_libraries(pullback_emulated_tests PRIVATE
    pullback_stand_in pullback_emulator pullback_emulated pullback_cases Threads::Threads)
  if(PULLBACK_C_API)
    target_sources(pullback_emulated_tests PRIVATE c_api_test.cpp)
    target_link_libraries(pullback_emulated_tests PRIVATE pullback_c_api)
  endif()
endif()
