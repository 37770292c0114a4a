file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(memtrack ${sources})
target_link_libraries(memtrack PRIVATE
  memtrack_bpf
  memtrack_preload
  memtrack_cpu
  memtrack_regions
  memtrack_views
)
if(MEMTRACK_STATIC)
  target_link_options(memtrack PRIVATE -static)
endif()
install(TARGETS memtrack)
