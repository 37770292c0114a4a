memtrack_component(inspect USES util record tracee)
target_link_libraries(memtrack_inspect PUBLIC Threads::Threads m)
