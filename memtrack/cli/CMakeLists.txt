file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(memtrack ${sources})
target_link_libraries(memtrack PRIVATE
  memtrack_uprobes
  memtrack_preload
  memtrack_cpu
  memtrack_regions
  memtrack_watch
  memtrack_views
)
memtrack_use_packages(memtrack ncursesw libevent_extra libevent_core)
if(MEMTRACK_STATIC)
  target_link_options(memtrack PRIVATE -static)
endif()
install(TARGETS memtrack)

set(share ${PROJECT_SOURCE_DIR}/share)
install(FILES ${share}/completions/memtrack.bash RENAME memtrack
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${share}/systemd/memtrack-watch@.service DESTINATION lib/systemd/system)

# The man page is made by running memtrack, which a cross build or a sanitizer may not allow.
if(NOT CMAKE_CROSSCOMPILING AND NOT MEMTRACK_SANITIZE)
  set(page ${CMAKE_CURRENT_BINARY_DIR}/memtrack.1)
  set_property(TARGET memtrack APPEND PROPERTY LINK_DEPENDS ${share}/man/memtrack.1.in)
  add_custom_command(TARGET memtrack POST_BUILD BYPRODUCTS ${page}
    COMMAND ${share}/man/make-page $<TARGET_FILE:memtrack> ${page} VERBATIM)
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
