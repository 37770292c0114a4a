# Each folder with a CMakeLists.txt is a component. scripts/check-imports keeps their order.
file(GLOB_RECURSE components CONFIGURE_DEPENDS CMakeLists.txt)
list(REMOVE_ITEM components ${CMAKE_CURRENT_LIST_FILE})
foreach(component IN LISTS components)
  get_filename_component(folder ${component} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
