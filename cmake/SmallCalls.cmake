# For code that plans a call, and so makes dozens of shapes and tensors before the first element.
function(pullback_cheapen_small_calls target)
  target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    return()
  endif()
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  # GCC would clear each with `rep stos`, which is slow to start. clang-tidy does not know the flag.
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_EXPORT_COMPILE_COMMANDS)
    target_compile_options(${target} PRIVATE -mmemset-strategy=libcall:-1:noalign)
  endif()
endfunction()
