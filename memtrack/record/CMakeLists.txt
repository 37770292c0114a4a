memtrack_component(record USES util trace process allocators symbols unwind PACKAGES libcap)
