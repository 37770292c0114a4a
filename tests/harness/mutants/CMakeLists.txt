add_executable(harness-mutants main.c mutations.c)
set_target_properties(harness-mutants PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(harness-mutants PRIVATE memtrack_harness)

function(add_mutants engine subject)
  set(name harness.mutants.${engine}.${subject})
  add_test(NAME ${name}
           COMMAND harness-mutants --engine=${engine} ${conform_flags}
                   --fixtures=${PROJECT_SOURCE_DIR}/fixtures
                   --memtrack=${memtrack}
                   ${CMAKE_CURRENT_SOURCE_DIR}/subjects/${subject}.c)
  set_tests_properties(${name} PROPERTIES LABELS harness TIMEOUT 120 SKIP_REGULAR_EXPRESSION "^SKIP ")
endfunction()

add_mutants(preload heap)
add_mutants(preload regions)
add_mutants(bpf heap)
add_mutants(bpf memory)
