find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_python_package(nanobind nanobind_package)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_package}/cmake NO_DEFAULT_PATH)

set(CMAKE_UNITY_BUILD OFF)
nanobind_add_module(hexane_python NB_SUPPRESS_WARNINGS NOMINSIZE native.cc)
target_link_libraries(hexane_python PRIVATE hexane_app)
target_link_options(hexane_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
add_dependencies(hexane_python hexane_cli)

# With build/python on PYTHONPATH, the package works from the build as it does from a wheel.
set(package ${CMAKE_CURRENT_BINARY_DIR}/hexane)
set_target_properties(hexane_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package}/bin)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/hexane hexane/*.py hexane/*.pyi hexane/py.typed)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/hexane/${source} ${package}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/hexane ${package}/bin/hexane SYMBOLIC)

if(SKBUILD)
  install(TARGETS hexane_python LIBRARY DESTINATION .)
endif()
