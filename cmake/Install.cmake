include(CMakePackageConfigHelpers)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pullback)
install(TARGETS pullback EXPORT pullbackTargets)
if(PULLBACK_C_API)
  install(TARGETS pullback_c EXPORT pullbackTargets)
  # Relative paths hold under any prefix that is chosen later.
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
    BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE include_from_pkgconfig)
  configure_file(cmake/pullback.pc.in pullback.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/pullback.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
install(DIRECTORY include/pullback TYPE INCLUDE)
install(EXPORT pullbackTargets NAMESPACE pullback:: DESTINATION ${config_dir})

configure_package_config_file(cmake/pullbackConfig.cmake.in pullbackConfig.cmake
  INSTALL_DESTINATION ${config_dir})
# Source that works with one release works with every later one.
write_basic_package_version_file(pullbackConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/CudaToolkit.cmake ${PROJECT_BINARY_DIR}/pullbackConfig.cmake
  ${PROJECT_BINARY_DIR}/pullbackConfigVersion.cmake DESTINATION ${config_dir})
