find_package(benchmark REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

add_executable(pullback_bench copy.cpp job.cpp main.cpp workload.cpp)
target_compile_definitions(pullback_bench PRIVATE
  PULLBACK_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.json")
target_link_libraries(pullback_bench PRIVATE
  pullback::pullback benchmark::benchmark nlohmann_json::nlohmann_json Threads::Threads)
set_target_properties(pullback_bench PROPERTIES UNITY_BUILD ON)
