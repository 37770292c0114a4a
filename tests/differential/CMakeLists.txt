set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Every call in the source must be made, from a frame of its own.
add_compile_options(-O2 -g -fno-builtin -fno-optimize-sibling-calls)

file(GLOB sources CONFIGURE_DEPENDS player/*.c)
list(FILTER sources EXCLUDE REGEX "/plugin\\.c$")
add_executable(player ${sources})
target_link_libraries(player PRIVATE Threads::Threads ${CMAKE_DL_LIBS} rt)
foreach(copy 0 1)
  add_library(player-plugin-${copy} MODULE player/plugin.c)
  set_target_properties(player-plugin-${copy} PROPERTIES PREFIX "")
  add_dependencies(player player-plugin-${copy})
endforeach()

function(add_differential_test name)
  add_test(NAME differential.${name} COMMAND ${ARGN})
  set_tests_properties(differential.${name} PROPERTIES LABELS differential TIMEOUT 600
    ENVIRONMENT MEMTRACK_BUILD=${PROJECT_BINARY_DIR})
endfunction()
