memtrack_component(record USES util trace symbols unwind PACKAGES libcap)
