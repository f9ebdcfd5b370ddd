# Instruments only the chosen parts, since the tests' references and the SIMD loops cost the most.

set(PULLBACK_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")
set(PULLBACK_SANITIZED "host;${PULLBACK_TARGETS}" CACHE STRING
  "The parts to instrument: host, an instruction set, harness, cases, trials or tests")
if(NOT PULLBACK_SANITIZE)
  return()
endif()

foreach(part IN LISTS PULLBACK_SANITIZED)
  target_compile_options(pullback_${part} PRIVATE
    -fsanitize=${PULLBACK_SANITIZE} -fno-sanitize-recover=all -g1 -fno-omit-frame-pointer)
  target_compile_definitions(pullback_${part} PRIVATE _GLIBCXX_ASSERTIONS)
  if(part STREQUAL host OR part IN_LIST PULLBACK_TARGETS)
    target_compile_options(pullback_${part} PRIVATE -O1)
  endif()
  if(NOT part IN_LIST PULLBACK_TARGETS)
    continue()
  endif()
  # Checks on every reference keep the loops' vectors out of registers, which multiplies the compile
  # time. ASan finds bad pointers without them, and a misaligned vector faults by itself.
  target_compile_options(pullback_${part} PRIVATE -fno-sanitize-address-use-after-scope
    -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr)
  # Tracing every loop counter's comparisons would teach a fuzzer nothing.
  if(PULLBACK_SANITIZE MATCHES fuzzer)
    target_compile_options(pullback_${part} PRIVATE -fno-sanitize-coverage=trace-cmp)
  endif()
endforeach()
target_link_options(pullback INTERFACE -fsanitize=${PULLBACK_SANITIZE})
