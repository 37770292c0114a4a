memtrack_component(heapscan USES record)
target_link_libraries(memtrack_heapscan PUBLIC m)
