memtrack_component(profile USES trace symbols)
target_link_libraries(memtrack_profile PUBLIC m)
