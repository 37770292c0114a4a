memtrack_component(unwind USES util code)
