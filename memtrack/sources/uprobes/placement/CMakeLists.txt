memtrack_component(placement USES allocators)
