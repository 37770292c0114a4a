# Everything around the two programs. Include this last, once their targets exist.

if(BUILD_TESTING AND NOT (MEMTRACK_STATIC OR MEMTRACK_SANITIZE OR MEMTRACK_PREBUILT))
  add_subdirectory(workloads)
  add_subdirectory(benchmarks)
  add_subdirectory(matrix)
  add_subdirectory(tests/cli)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/differential)
endif()
if(NOT MEMTRACK_PREBUILT)
  include(Groups)
  include(Packaging)
endif()
