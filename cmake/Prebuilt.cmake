# Stands in for memtrack/ on a host that cannot build it, such as one with an old libbpf.

if(NOT EXISTS ${MEMTRACK_PREBUILT} OR IS_DIRECTORY ${MEMTRACK_PREBUILT})
  message(FATAL_ERROR "MEMTRACK_PREBUILT: ${MEMTRACK_PREBUILT} is not a file; "
                      "name a memtrack built with -DMEMTRACK_STATIC=ON")
endif()

# A copy where the build would have put it, since the harness looks beside itself.
configure_file(${MEMTRACK_PREBUILT} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/memtrack COPYONLY)
add_executable(memtrack IMPORTED GLOBAL)
set_target_properties(memtrack PROPERTIES
  IMPORTED_LOCATION ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/memtrack)
add_subdirectory(memtrack/util)
