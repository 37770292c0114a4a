memtrack_component(util)
# Structures such as a trace's locations end with optional fields, which initializers leave zero.
target_compile_options(memtrack_util INTERFACE -Wno-missing-field-initializers)
