file(GLOB trials CONFIGURE_DEPENDS *.cpp)
add_library(pullback_trials OBJECT ${trials})
target_include_directories(pullback_trials PUBLIC . PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(pullback_trials PUBLIC pullback_harness)
target_compile_options(pullback_trials PRIVATE -O1)
set_target_properties(pullback_trials PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Apart from the program, so that the linter sees it in a build without libFuzzer.
add_library(pullback_fuzzer_main OBJECT EXCLUDE_FROM_ALL libfuzzer/main.cpp)
target_link_libraries(pullback_fuzzer_main PRIVATE pullback_trials)

if(PULLBACK_SANITIZE MATCHES fuzzer)
  add_executable(pullback_fuzzer)
  target_link_libraries(pullback_fuzzer PRIVATE
    pullback_fuzzer_main pullback_trials pullback_harness pullback::pullback)
  target_link_options(pullback_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
