set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(watch watch.c)
target_link_libraries(watch PRIVATE memtrack_util)

include(BpfSkeleton)
add_executable(floor floor.c)
target_link_libraries(floor PRIVATE memtrack_uprobes)
memtrack_bpf_skeleton(floor floor floor.bpf.c)

add_test(NAME benchmarks.driver COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-driver)
set_tests_properties(benchmarks.driver PROPERTIES LABELS benchmarks TIMEOUT 300
  ENVIRONMENT MEMTRACK_BUILD=${PROJECT_BINARY_DIR})
if(NOT MEMTRACK_REQUIRE_BPF)
  set_tests_properties(benchmarks.driver PROPERTIES SKIP_RETURN_CODE 77)
endif()
