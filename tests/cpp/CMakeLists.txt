find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

set(harness
  reference/activations.cpp reference/basic.cpp reference/distances.cpp reference/gated.cpp
  reference/reference.cpp
  support/array.cpp support/call.cpp support/check.cpp support/indexing.cpp support/placement.cpp
  support/random.cpp support/target.cpp)
set(cases
  cases/basic_test.cpp cases/data_test.cpp cases/errors_test.cpp cases/finite_differences_test.cpp
  cases/gated_test.cpp cases/memory_test.cpp cases/norms_test.cpp cases/outputs_test.cpp
  cases/pairwise_test.cpp cases/same_bits_test.cpp cases/shapes_test.cpp)
set(cpu_only cpu/main.cpp cpu/names_test.cpp cpu/threads_test.cpp cpu/types_test.cpp)

# The harness has the loops. The tests only call it, and compile several times as fast unoptimised.
set_source_files_properties(${harness} PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(${cases} ${cpu_only} PROPERTIES COMPILE_OPTIONS -O0)

# The case list of every back end. It links no build of the library, so that a program can choose.
add_library(pullback_cases OBJECT ${harness} ${cases})
target_compile_features(pullback_cases PUBLIC cxx_std_20)
target_compile_definitions(pullback_cases PRIVATE
  PULLBACK_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
target_include_directories(pullback_cases PUBLIC . "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(pullback_cases PUBLIC GTest::gtest PRIVATE nlohmann_json::nlohmann_json)

add_executable(pullback_tests ${cpu_only})
target_link_libraries(pullback_tests PRIVATE pullback_cases pullback::pullback Threads::Threads)

set(shards 4)
foreach(shard RANGE 1 ${shards})
  math(EXPR index "${shard} - 1")
  add_test(NAME cpu.${shard}_of_${shards} COMMAND pullback_tests --gtest_brief=1)
  set_tests_properties(cpu.${shard}_of_${shards} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
endforeach()
