memtrack_component(python USES util record symbols)
