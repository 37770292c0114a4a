memtrack_component(record USES util trace allocators symbols unwind PACKAGES libcap)
