option(MEMTRACK_MATRIX_FULL "Have `ctest -L matrix` run every fixture, not the quick subset" OFF)
if(NOT MEMTRACK_MATRIX_FULL)
  set(scope --quick)
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cells.txt)
file(STRINGS cells.txt lines REGEX "^[^#]")
foreach(line IN LISTS lines)
  string(REGEX MATCH "^[^ ]+" cell "${line}")
  add_test(NAME matrix.${cell} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${cell} ${scope})
  set_tests_properties(matrix.${cell} PROPERTIES LABELS matrix RUN_SERIAL ON TIMEOUT 5400)
endforeach()

foreach(fault none rejected budget panic warning hang command not-a-kernel no-kernel)
  add_test(NAME matrix.fault.${fault} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tests/red-cell ${fault})
  set_tests_properties(matrix.fault.${fault} PROPERTIES LABELS matrix TIMEOUT 900)
endforeach()

foreach(check "sudo" "setup;5.10-x86_64" "setup;7.x-x86_64" "token;6.12-x86_64")
  string(REPLACE ";" "." name "${check}")
  add_test(NAME matrix.privileges.${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tests/privileges ${check})
  set_tests_properties(matrix.privileges.${name} PROPERTIES LABELS matrix TIMEOUT 900)
endforeach()
