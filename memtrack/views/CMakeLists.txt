memtrack_component(views USES trace)
