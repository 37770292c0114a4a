memtrack_component(patch USES util code allocators symbols)
