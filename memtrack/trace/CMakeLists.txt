memtrack_component(trace USES util PACKAGES libzstd libxxhash)
target_link_libraries(memtrack_trace PUBLIC m)
# gcc would pair the columns' cursors in vector registers, which is slower.
set_source_files_properties(encoder.c PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
