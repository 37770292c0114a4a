# cpack makes a .deb of an ordinary build, and a tarball of a static one.

install(FILES LICENSE TYPE DOC)
install(FILES README.md TYPE DOC OPTIONAL)
install(DIRECTORY docs TYPE DOC OPTIONAL)

set(CPACK_PACKAGE_CONTACT "The memtrack authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "heap tracker on eBPF, and a conformance suite for trackers")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "memtrack records every allocation of a process tree, with its stack.
memtrack-conform checks any heap tracker against programs whose behaviour is known.
memtrack-matrix checks BPF programs, and runs tests, on many kernels.")
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR "")

if(MEMTRACK_STATIC)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME memtrack-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}-static)
else()
  set(CPACK_GENERATOR DEB)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libc6-dbg, python3")
  # The suite compiles its fixtures where it runs, and memtrack-matrix boots VMs. A machine that
  # only records needs neither.
  file(STRINGS packages/verify.txt suggested REGEX "^[a-z]")
  list(TRANSFORM suggested REPLACE " *#.*" "")
  list(APPEND suggested gcc g++ clang rustc musl-dev libjemalloc-dev libmimalloc-dev
       libgoogle-perftools-dev)
  list(REMOVE_DUPLICATES suggested)
  list(REMOVE_ITEM suggested python3)
  list(JOIN suggested ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
endif()
include(CPack)
