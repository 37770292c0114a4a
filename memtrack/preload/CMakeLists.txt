memtrack_component(preload USES util record allocators)
target_link_libraries(memtrack_preload PUBLIC Threads::Threads)

# One library serves glibc of any age, and musl: it names no C library, and uses only functions
# that all of them have.
file(GLOB sources CONFIGURE_DEPENDS library/*.c library/*.S)
add_library(memtrack-preload MODULE ${sources}
  ../unwind/cfi_program.c ../unwind/cfi_table.c ../unwind/lookup.c)
target_include_directories(memtrack-preload PRIVATE ..)
target_compile_options(memtrack-preload PRIVATE
  -O2 -fvisibility=hidden -ftls-model=initial-exec -fno-stack-protector -U_FORTIFY_SOURCE
  -fno-sanitize=all -fasynchronous-unwind-tables
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},aarch64>:-mno-outline-atomics>
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mprfchw>)
# Lazy binding would need stack that a thread may not have.
target_link_options(memtrack-preload PRIVATE -nostdlib -fno-sanitize=all LINKER:-z,now)
set_target_properties(memtrack-preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/memtrack)
add_dependencies(memtrack_preload memtrack-preload)
# Not CMAKE_INSTALL_LIBDIR: memtrack looks in ../lib/memtrack from wherever it is.
install(TARGETS memtrack-preload DESTINATION lib/memtrack)
