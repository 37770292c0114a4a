memtrack_component(heapscan USES record python)
target_link_libraries(memtrack_heapscan PUBLIC m)
