# Built as distributions build programs, whatever the build type: optimised, no frame pointers.
function(memtrack_workload name source)
  add_executable(workload-${name} ${source})
  set_target_properties(workload-${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(workload-${name} PRIVATE -O2 -g -fomit-frame-pointer)
  target_link_libraries(workload-${name} PRIVATE Threads::Threads)
endfunction()

memtrack_workload(churn churn.c)
memtrack_workload(deep deep.c)
memtrack_workload(seesaw seesaw.c)
memtrack_workload(churn-new churn.c)
target_compile_definitions(workload-churn-new PRIVATE CHURN_NEW)
target_link_libraries(workload-churn-new PRIVATE -l:libstdc++.so.6)
