# Sets highway_include_dir. Only Highway's headers are used, so nothing built here links to it.

find_path(PULLBACK_HIGHWAY_DIR hwy/highway.h DOC "The folder that holds hwy/highway.h")
set(highway_include_dir ${PULLBACK_HIGHWAY_DIR})

if(NOT PULLBACK_HIGHWAY_DIR)
  message(STATUS "Highway is not installed, so version 1.2.0 is downloaded. If that fails, install "
    "libhwy-dev (Debian, Ubuntu), highway-devel (Fedora) or libhwy (conda-forge), 1.0.3 or later.")
  include(FetchContent)
  FetchContent_Declare(pullback_highway
    GIT_REPOSITORY https://github.com/google/highway.git GIT_TAG 1.2.0 GIT_SHALLOW ON
    SOURCE_SUBDIR hwy)  # It has no CMakeLists.txt, so nothing is built.
  FetchContent_MakeAvailable(pullback_highway)
  set(highway_include_dir ${pullback_highway_SOURCE_DIR})
endif()
