# libpullback_c: always shared, so that its users link neither C++'s runtime nor CUDA's.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(pullback_c_api OBJECT ${sources})
set_target_properties(pullback_c_api PROPERTIES UNITY_BUILD ON)
target_link_libraries(pullback_c_api PRIVATE pullback_internal)
target_include_directories(pullback_c_api SYSTEM PUBLIC ${PULLBACK_DLPACK_DIR})
target_compile_definitions(pullback_c_api PRIVATE PULLBACK_ROCM=$<BOOL:${PULLBACK_HIP}>)
pullback_cheapen_small_calls(pullback_c_api)

add_library(pullback_c SHARED $<TARGET_OBJECTS:pullback_c_api>)
add_library(pullback::c ALIAS pullback_c)
target_link_libraries(pullback_c PRIVATE pullback)
target_include_directories(pullback_c INTERFACE ${PULLBACK_DLPACK_DIR}
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(pullback_c PROPERTIES EXPORT_NAME c INSTALL_RPATH $ORIGIN
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# The pool's threads are never joined, so dlclose must leave their code in place.
target_link_options(pullback_c PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>"
  "$<$<PLATFORM_ID:Linux>:LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map>")
