set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(watch watch.c)
target_link_libraries(watch PRIVATE memtrack_util)

include(BpfSkeleton)
add_executable(floor floor.c)
target_link_libraries(floor PRIVATE memtrack_uprobes)
memtrack_bpf_skeleton(floor floor floor.bpf.c)

foreach(name statistics driver)
  add_test(NAME benchmarks.${name} COMMAND /usr/bin/python3 -B -m pytest -q -rs -p no:cacheprovider
    ${CMAKE_CURRENT_SOURCE_DIR}/tests/test_${name}.py)
  set_tests_properties(benchmarks.${name} PROPERTIES
    LABELS benchmarks TIMEOUT 300 SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in "
    ENVIRONMENT "MEMTRACK_BUILD=${PROJECT_BINARY_DIR};MEMTRACK_REQUIRE_BPF=$<BOOL:${MEMTRACK_REQUIRE_BPF}>")
endforeach()
