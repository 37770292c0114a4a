memtrack_component(util)
