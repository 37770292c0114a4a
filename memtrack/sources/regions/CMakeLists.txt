memtrack_component(regions USES record)
target_include_directories(memtrack_regions PUBLIC ${PROJECT_SOURCE_DIR}/include)
install(FILES ${PROJECT_SOURCE_DIR}/include/memtrack.h TYPE INCLUDE)
