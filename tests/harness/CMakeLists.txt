file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(memtrack_harness STATIC ${sources})
target_include_directories(memtrack_harness PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(memtrack_harness PUBLIC memtrack_util m)

add_executable(memtrack-conform main.c)
target_link_libraries(memtrack-conform PRIVATE memtrack_harness)
if(MEMTRACK_STATIC)
  target_link_options(memtrack-conform PRIVATE -static)
endif()

# The harness finds its files in ../share/memtrack, in the build tree as when installed.
install(TARGETS memtrack-conform)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/memtrack)
foreach(folder fixtures tests/adapters)
  get_filename_component(name ${folder} NAME)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/memtrack/${name}
       SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION share/memtrack
          USE_SOURCE_PERMISSIONS PATTERN ".*" EXCLUDE PATTERN __pycache__ EXCLUDE)
endforeach()
# Where fixtures/regions/memtrack.h, a link, leads once installed.
install(FILES ${PROJECT_SOURCE_DIR}/include/memtrack.h DESTINATION share/memtrack/include)

if(NOT BUILD_TESTING OR CMAKE_CROSSCOMPILING)
  return()
endif()

set(caches "$ENV{XDG_CACHE_HOME}")
if(NOT caches)
  set(caches "$ENV{HOME}/.cache")
endif()
set(MEMTRACK_ALLOCATOR_CACHE ${caches}/memtrack/allocators/${CMAKE_SYSTEM_PROCESSOR}
    CACHE PATH "Where static mimalloc and prefixed jemalloc are built, once")
# sudo hides a rustc in the home folder, so the system's comes first.
find_program(MEMTRACK_RUSTC rustc HINTS /usr/bin)

set(memtrack ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/memtrack)
set(conform ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/memtrack-conform)
set(build_allocators ${PROJECT_SOURCE_DIR}/fixtures/build-allocators ${MEMTRACK_ALLOCATOR_CACHE})
set(conform_flags --lib-dir=${MEMTRACK_ALLOCATOR_CACHE})
if(MEMTRACK_RUSTC)
  list(APPEND conform_flags --rustc=${MEMTRACK_RUSTC})
endif()

# A test compiles what it needs when it first runs; this target does all of that beforehand.
add_custom_target(fixtures
  COMMAND ${build_allocators}
  COMMAND memtrack-conform ${conform_flags} --compile=${PROJECT_BINARY_DIR}/fixtures
  USES_TERMINAL VERBATIM)

list(APPEND conform_flags --cache=${PROJECT_BINARY_DIR}/fixtures)
if(MEMTRACK_REQUIRE_BPF)
  list(APPEND conform_flags --strict)
endif()
configure_file(tests.cmake.in tests.cmake @ONLY)
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/tests.cmake)

# ctest replaces its logs by renaming, so in a folder of ours a run under sudo blocks no later one.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/Testing/Temporary)

add_subdirectory(mutants)

file(GLOB scripts CONFIGURE_DEPENDS checks/*.sh)
foreach(script IN LISTS scripts)
  get_filename_component(name ${script} NAME_WE)
  add_test(NAME harness.${name} COMMAND ${script} ${conform} ${PROJECT_SOURCE_DIR})
  set_tests_properties(harness.${name} PROPERTIES LABELS harness TIMEOUT 120)
endforeach()
