include(CMakePackageConfigHelpers)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pullback)
install(TARGETS pullback EXPORT pullbackTargets)
install(DIRECTORY include/pullback TYPE INCLUDE)
install(EXPORT pullbackTargets NAMESPACE pullback:: DESTINATION ${config_dir})

configure_package_config_file(cmake/pullbackConfig.cmake.in pullbackConfig.cmake
  INSTALL_DESTINATION ${config_dir})
# Source that works with one release works with every later one.
write_basic_package_version_file(pullbackConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/pullbackConfig.cmake
  ${PROJECT_BINARY_DIR}/pullbackConfigVersion.cmake DESTINATION ${config_dir})
