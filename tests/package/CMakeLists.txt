# A project outside pullback. It finds an installed copy, or with -DPULLBACK_SOURCE=<checkout> builds
# one through FetchContent.
cmake_minimum_required(VERSION 3.25)
project(pullback_user LANGUAGES CXX)

set(PULLBACK_SOURCE "" CACHE PATH "A checkout of pullback to build, in place of an installed copy")
if(PULLBACK_SOURCE)
  include(FetchContent)
  FetchContent_Declare(pullback SOURCE_DIR "${PULLBACK_SOURCE}")
  FetchContent_MakeAvailable(pullback)
else()
  find_package(pullback REQUIRED)
endif()

add_executable(quickstart ../../examples/quickstart.cpp)
add_executable(whole_api whole_api.cpp)
target_link_libraries(quickstart PRIVATE pullback::pullback)
target_link_libraries(whole_api PRIVATE pullback::pullback)

enable_testing()
add_test(NAME quickstart COMMAND quickstart)
add_test(NAME whole_api COMMAND whole_api)
set_tests_properties(quickstart PROPERTIES
  PASS_REGULAR_EXPRESSION "distances: 5 2\ngradient at the centre: -0.6 -1.8")
