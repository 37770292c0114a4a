memtrack_component(allocators USES util code symbols)
