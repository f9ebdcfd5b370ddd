# Writes a source for each header in src/math/<folder>/, so that each family of formulas is compiled
# apart from the others. In `content`, @family@ stands for the header's name.
function(pullback_family_sources variable folder extension content)
  file(GLOB headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/math/${folder}/*.h")
  set(sources)
  foreach(header IN LISTS headers)
    cmake_path(GET header STEM family)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/${folder}/${family}.${extension}")
    file(CONFIGURE OUTPUT "${source}" CONTENT "${content}" @ONLY)
    list(APPEND sources "${source}")
  endforeach()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()
