memtrack_component(trace USES util PACKAGES libzstd libxxhash)
target_link_libraries(memtrack_trace PUBLIC m)
