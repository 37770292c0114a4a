# Each test_NAME.py is the test cli.NAME. Debian's own Python has the modules that they import.
set(MEMTRACK_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that runs tests/cli")

file(GLOB tests CONFIGURE_DEPENDS test_*.py)
foreach(test IN LISTS tests)
  string(REGEX REPLACE "^.*/test_(.+)\\.py$" "cli.\\1" name ${test})
  add_test(NAME ${name} COMMAND ${MEMTRACK_PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${test})
  set_tests_properties(${name} PROPERTIES
    LABELS cli TIMEOUT 300 SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in "
    ENVIRONMENT "MEMTRACK=$<TARGET_FILE:memtrack>;MEMTRACK_REQUIRE_BPF=$<BOOL:${MEMTRACK_REQUIRE_BPF}>")
endforeach()
