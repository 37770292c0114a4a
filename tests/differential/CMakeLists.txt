set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Every call in the source must be made, from a frame of its own.
add_compile_options(-O2 -g -fno-builtin -fno-optimize-sibling-calls)

file(GLOB sources CONFIGURE_DEPENDS player/*.c)
list(FILTER sources EXCLUDE REGEX "/plugin\\.c$")
set_source_files_properties(player/exceptions.c PROPERTIES COMPILE_OPTIONS -fexceptions)
add_executable(player ${sources})
target_link_libraries(player PRIVATE Threads::Threads ${CMAKE_DL_LIBS} rt)
foreach(copy 0 1)
  add_library(player-plugin-${copy} MODULE player/plugin.c)
  set_target_properties(player-plugin-${copy} PROPERTIES PREFIX "")
  add_dependencies(player player-plugin-${copy})
endforeach()

# The quick part. Its programs are among those that the other tests install.
set(quick ${CMAKE_CURRENT_SOURCE_DIR}/run --memtrack $<TARGET_FILE:memtrack>)
add_test(NAME differential.seeds COMMAND ${quick} --seeds 1-40)
add_test(NAME differential.single-seeds COMMAND ${quick} --seeds 41-44 --batch 1)
add_test(NAME differential.graphs COMMAND ${quick} --graphs 1-90 --graphs 410 --graphs 616 --graphs 1519)
add_test(NAME differential.storm COMMAND ${quick} --storm 1-10)
add_test(NAME differential.programs COMMAND ${quick} --programs bash make gcc python3 sort xz git)
add_test(NAME differential.census COMMAND ${quick} --census perl python3)
add_test(NAME differential.notices-faults
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-faults $<TARGET_FILE:memtrack>)

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES LABELS differential TIMEOUT 600
  ENVIRONMENT MEMTRACK_BUILD=${PROJECT_BINARY_DIR})
if(NOT MEMTRACK_REQUIRE_BPF)
  set_tests_properties(${tests} PROPERTIES SKIP_REGULAR_EXPRESSION "the BPF engine needs root")
endif()
