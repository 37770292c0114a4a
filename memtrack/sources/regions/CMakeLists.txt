memtrack_component(regions USES record)
target_include_directories(memtrack_regions PUBLIC ${PROJECT_SOURCE_DIR}/include)
install(FILES ${PROJECT_SOURCE_DIR}/include/memtrack.h ${PROJECT_SOURCE_DIR}/include/memtrack_gtest.h
  TYPE INCLUDE)

set(plugin ${PROJECT_SOURCE_DIR}/integrations/pytest)
memtrack_embed(memtrack_regions ${plugin}/pytest_memtrack.py)
install(FILES ${plugin}/pytest_memtrack.py ${plugin}/pyproject.toml
  DESTINATION ${CMAKE_INSTALL_DATADIR}/memtrack/pytest)
