memtrack_component(preload USES util record allocators patch inject heapscan python)
target_link_libraries(memtrack_preload PUBLIC Threads::Threads)

# One library serves glibc of any age, and musl: it names no C library, and calls nothing in one.
set(unwind ../../binary/unwind)
file(GLOB sources CONFIGURE_DEPENDS library/*.c library/*.S)
add_library(memtrack-preload MODULE ${sources} obstacle.c patch/writing.c
  ${unwind}/cfi_program.c ${unwind}/cfi_table.c ${unwind}/lookup.c ${unwind}/prologue.c
  ${unwind}/return_search.c ../../binary/code/x86_64_skim.c)
target_include_directories(memtrack-preload PRIVATE ../..)
# See library/entry.h for why it keeps to some registers.
target_compile_options(memtrack-preload PRIVATE
  -O2 -fvisibility=hidden -ftls-model=initial-exec -fno-stack-protector -U_FORTIFY_SOURCE
  -fno-sanitize=all -fasynchronous-unwind-tables -mgeneral-regs-only -Wno-missing-field-initializers
  "$<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},aarch64>:-mno-outline-atomics;-ffixed-x18>"
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mprfchw>)
target_link_options(memtrack-preload PRIVATE -nostdlib -fno-sanitize=all
  LINKER:-z,now,-z,initfirst,-z,defs,--entry=injected_entry)
set_target_properties(memtrack-preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/memtrack)
add_dependencies(memtrack_preload memtrack-preload)
# Not CMAKE_INSTALL_LIBDIR: memtrack looks in ../lib/memtrack from wherever it is.
install(TARGETS memtrack-preload DESTINATION lib/memtrack)
