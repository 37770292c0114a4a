set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(watch watch.c)
target_link_libraries(watch PRIVATE memtrack_util)
