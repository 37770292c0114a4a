foreach(python debian11 debian12 debian13 conda-forge free-threaded)
  add_test(NAME python.${python} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${python})
  set_tests_properties(python.${python} PROPERTIES
    LABELS python TIMEOUT 600 SKIP_RETURN_CODE 77 ENVIRONMENT MEMTRACK=$<TARGET_FILE:memtrack>)
endforeach()
