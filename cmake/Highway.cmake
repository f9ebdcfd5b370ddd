# Sets highway_include_dir. Only Highway's headers are used, so nothing built here links to it.

find_path(PULLBACK_HIGHWAY_DIR hwy/highway.h DOC "The folder that holds hwy/highway.h")
set(highway_include_dir ${PULLBACK_HIGHWAY_DIR})

if(NOT PULLBACK_HIGHWAY_DIR)
  message(STATUS "Highway is not installed, so version 1.2.0 is downloaded. If that fails, install "
    "libhwy-dev (Debian, Ubuntu), highway-devel (Fedora) or libhwy (conda-forge), 1.0.3 or later.")
  include(FetchContent)
  FetchContent_Declare(pullback_highway
    URL https://github.com/google/highway/archive/457c891775a7397bdb0376bb1031e6e027af1c48.tar.gz
    URL_HASH SHA256=5124b0501c98d9930dbb065bfa1a5bbbd59ce0f12facb7e1e33aaef01a5f1f1a
    SOURCE_SUBDIR hwy)  # It has no CMakeLists.txt, so nothing is built.
  FetchContent_MakeAvailable(pullback_highway)
  set(highway_include_dir ${pullback_highway_SOURCE_DIR})
endif()
