find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB harness CONFIGURE_DEPENDS reference/*.cpp support/*.cpp)
file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
file(GLOB cpu_only CONFIGURE_DEPENDS cpu/*.cpp)

add_library(pullback_harness OBJECT ${harness})
target_compile_features(pullback_harness PUBLIC cxx_std_20)
target_include_directories(pullback_harness PUBLIC . "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(pullback_harness PUBLIC GTest::gtest)

# The case list of every back end. It links no build of the library, so that a program can choose.
add_library(pullback_cases OBJECT ${cases})
if(NOT DEFINED PULLBACK_TEST_DATA)  # A build that will be moved gives a relative path.
  set(PULLBACK_TEST_DATA "${PROJECT_SOURCE_DIR}/tests/data")
endif()
target_compile_definitions(pullback_cases PRIVATE PULLBACK_TEST_DATA="${PULLBACK_TEST_DATA}")
target_link_libraries(pullback_cases PUBLIC pullback_harness PRIVATE nlohmann_json::nlohmann_json
  INTERFACE $<TARGET_OBJECTS:pullback_harness>)

add_executable(pullback_tests ${cpu_only})
target_link_libraries(pullback_tests PRIVATE pullback_cases pullback_trials pullback::pullback)
target_include_directories(pullback_tests PRIVATE "${PROJECT_SOURCE_DIR}/src")
# The formulas join masks with & and |, and a scalar lane's mask is a bool.
target_compile_options(pullback_tests PRIVATE
  $<$<CXX_COMPILER_ID:Clang>:-Wno-bitwise-instead-of-logical>)

# A program of its own, since it replaces operator new and some of its tests take 9 GiB.
file(GLOB limits CONFIGURE_DEPENDS limits/*.cpp)
add_executable(pullback_limits EXCLUDE_FROM_ALL cpu/main.cpp ${limits})
target_link_libraries(pullback_limits PRIVATE pullback_harness pullback::pullback)

# The harness has the loops. The tests only call it, and compile several times as fast unoptimised.
target_compile_options(pullback_harness PRIVATE -O2)
target_compile_options(pullback_cases PRIVATE -O0)
target_compile_options(pullback_tests PRIVATE -O0)
target_compile_options(pullback_limits PRIVATE -O0)
set_target_properties(pullback_harness pullback_cases pullback_tests pullback_limits PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

set(shards 4)
foreach(shard RANGE 1 ${shards})
  math(EXPR index "${shard} - 1")
  add_test(NAME cpu.${shard}_of_${shards} COMMAND pullback_tests --gtest_brief=1)
  set_tests_properties(cpu.${shard}_of_${shards} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
endforeach()
