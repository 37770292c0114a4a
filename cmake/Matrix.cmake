# memtrack-matrix is a link into share/memtrack, which is laid out like a clone, in the build tree
# as when installed.

set(home share/memtrack)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${home} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/matrix ${PROJECT_BINARY_DIR}/${home}/matrix SYMBOLIC)
file(CREATE_LINK ../${home}/matrix/memtrack-matrix ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/memtrack-matrix
     SYMBOLIC)
install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/memtrack-matrix TYPE BIN)

set(only_sources USE_SOURCE_PERMISSIONS PATTERN ".*" EXCLUDE PATTERN __pycache__ EXCLUDE
                 PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY matrix packages DESTINATION ${home} ${only_sources}
        REGEX "/matrix/(tests|action[^/]*|in-container)$" EXCLUDE)
# The container cells use these.
install(DIRECTORY tests/python DESTINATION ${home}/tests ${only_sources})
install(FILES docker/userland.Dockerfile DESTINATION ${home}/docker)
install(FILES scripts/common.sh DESTINATION ${home}/scripts)
