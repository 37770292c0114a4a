memtrack_component(profile USES trace)
target_link_libraries(memtrack_profile PUBLIC m)
