# Each fuzz_NAME.c is the libFuzzer target fuzz_NAME and the test fuzz.NAME. Its line
# `// SOURCES: GLOB...` names the files of memtrack/ that it needs, which clang compiles again with
# coverage and sanitizers, and `// LIBRARIES: NAME...` what they link. seeds/NAME/ holds first inputs.
find_program(MEMTRACK_FUZZ_CLANG NAMES clang-19 clang)
if(NOT MEMTRACK_FUZZ_CLANG)
  message(STATUS "No fuzz targets: clang is missing")
  return()
endif()

set(root ${PROJECT_SOURCE_DIR}/memtrack)
set(compile ${CMAKE_C_COMPILER_LAUNCHER} ${MEMTRACK_FUZZ_CLANG} -O1 -g1
  -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
  -D_GNU_SOURCE -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  "-DMEMTRACK_VERSION=\"${PROJECT_VERSION}\"" -I${root} -idirafter /usr/include/capstone)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${root}/*.h ${root}/*.def)

function(read_list file key result)
  file(STRINGS ${file} lines REGEX "^// ${key}: ")
  string(REPLACE "// ${key}: " "" lines "${lines}")
  string(REPLACE " " ";" words "${lines}")
  set(${result} ${words} PARENT_SCOPE)
endfunction()

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${targets})
foreach(target IN LISTS targets)
  string(REGEX REPLACE "^.*/fuzz_(.+)\\.c$" "\\1" name ${target})
  read_list(${target} SOURCES globs)
  read_list(${target} LIBRARIES libraries)
  list(TRANSFORM globs PREPEND ${root}/)
  list(TRANSFORM libraries PREPEND -l)
  file(GLOB sources CONFIGURE_DEPENDS ${root}/util/*.c ${globs})

  set(objects "")
  foreach(source IN LISTS target sources)
    file(RELATIVE_PATH object ${PROJECT_SOURCE_DIR} ${source})
    string(REPLACE "/" "_" object ${object}.o)
    list(APPEND objects ${object})
    if(NOT object IN_LIST declared)
      list(APPEND declared ${object})
      add_custom_command(OUTPUT ${object} DEPENDS ${source} ${headers} VERBATIM
        COMMAND ${compile} -c ${source} -o ${object})
    endif()
  endforeach()
  add_custom_command(OUTPUT fuzz_${name} DEPENDS ${objects} VERBATIM
    COMMAND ${compile} ${objects} ${libraries} -o fuzz_${name})
  list(APPEND programs fuzz_${name})

  add_test(NAME fuzz.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --quick ${name})
  set_tests_properties(fuzz.${name} PROPERTIES
    LABELS fuzz TIMEOUT 120 ENVIRONMENT MEMTRACK_BUILD=${PROJECT_BINARY_DIR})
endforeach()
add_custom_target(fuzzers ALL DEPENDS ${programs})
