memtrack_component(symbols USES util code unwind PACKAGES libdw libelf libdeflate libzstd liblzma)
target_link_libraries(memtrack_symbols PUBLIC iberty Threads::Threads ${CMAKE_DL_LIBS})
