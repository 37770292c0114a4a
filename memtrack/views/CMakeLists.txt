memtrack_component(views USES profile PACKAGES zlib)

file(GLOB assets CONFIGURE_DEPENDS assets/*)
memtrack_embed(memtrack_views ${assets})
