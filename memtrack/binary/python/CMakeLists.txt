memtrack_component(python USES util symbols)
