include_guard()

find_program(MEMTRACK_BPF_CLANG NAMES clang-19 clang-21 clang-20 clang-18 clang-17 clang REQUIRED)
# Ubuntu's bpftool is a wrapper that fails without the running kernel's tools; any version will do.
file(GLOB versioned_bpftool_folders /usr/lib/linux-tools/*)
find_program(MEMTRACK_BPFTOOL bpftool HINTS ${versioned_bpftool_folders} PATHS /usr/sbin /sbin
  NO_CMAKE_FIND_ROOT_PATH REQUIRED)

# memtrack_bpf_skeleton(TARGET NAME SOURCE [CLANG OPTION...])
# Compiles SOURCE for BPF and lets TARGET include it as NAME.skel.h. Kernel types come from the
# source's own declarations, never from the build host's BTF.
function(memtrack_bpf_skeleton target name source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf.o)
  set(skeleton ${CMAKE_CURRENT_BINARY_DIR}/skeleton/${name}.skel.h)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(architecture arm64)
  else()
    set(architecture x86)
  endif()
  # The target's own linux/ and asm/ headers, and libbpf's.
  set(includes ${PKG_libbpf_INCLUDE_DIRS} ${PKG_libbpf_INCLUDEDIR}
    ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM includes PREPEND -idirafter)
  get_filename_component(source ${source} ABSOLUTE)
  get_filename_component(folder ${source} DIRECTORY)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.h ${folder}/../protocol.h)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/skeleton)
  add_custom_command(OUTPUT ${skeleton} ${object}
    COMMAND ${MEMTRACK_BPF_CLANG} -target bpf -mcpu=v2 -O2 -g -Wall -Wextra
      $<$<BOOL:${MEMTRACK_WERROR}>:-Werror> -Wno-unused-parameter -D__TARGET_ARCH_${architecture}
      -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -I${PROJECT_SOURCE_DIR}/memtrack ${includes}
      ${ARGN} -c ${source} -o ${object}.full
    # Linking drops the DWARF and keeps the BTF.
    COMMAND ${MEMTRACK_BPFTOOL} gen object ${object} ${object}.full
    COMMAND ${MEMTRACK_BPFTOOL} gen skeleton ${object} name ${name} > ${skeleton}
    # clang reads source lines for the verifier's log by their mapped paths.
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${source} ${headers}
    COMMAND_EXPAND_LISTS
    COMMENT "Building BPF skeleton ${name}")
  target_sources(${target} PRIVATE ${skeleton})
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/skeleton)
endfunction()
