memtrack_component(process USES util)
target_link_libraries(memtrack_process PUBLIC Threads::Threads)
