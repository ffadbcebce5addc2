# `warploom_python` assembles an importable package in this folder of the build tree.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${CMAKE_CURRENT_BINARY_DIR}/warploom)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
add_library(warploom_native MODULE ${native_sources})
set_target_properties(warploom_native PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
target_compile_definitions(warploom_native PRIVATE Py_LIMITED_API=0x030B0000 WARPLOOM_VERSION="${PROJECT_VERSION}")
target_link_libraries(warploom_native PRIVATE warploom_core Python::Module)
compile_by_folder(warploom_native)
# RPATH, unlike RUNPATH, also finds what the bundled libraries need.
target_link_options(warploom_native PRIVATE LINKER:--disable-new-dtags LINKER:--exclude-libs,ALL)
add_custom_command(TARGET warploom_native POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -DMODULE=$<TARGET_FILE:warploom_native>
          -P ${CMAKE_CURRENT_SOURCE_DIR}/bundle_libraries.cmake)

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/warploom
  warploom/*.py warploom/*.pyi warploom/py.typed)
foreach(name IN LISTS package_files)
  add_custom_command(OUTPUT ${package}/${name} DEPENDS warploom/${name} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/warploom/${name} ${package}/${name})
  list(APPEND copies ${package}/${name})
endforeach()
# Lets PyTorch find the back end in the build tree, as it does in an installed package.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/warploom-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: warploom\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nwarploom = warploom.torch_backend:backend\n")
add_custom_target(warploom_python ALL DEPENDS warploom_native ${copies})

# A wheel is this component.
install(DIRECTORY ${package} DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE
        PATTERN notices EXCLUDE)
install(PROGRAMS $<TARGET_FILE:warploom> DESTINATION warploom COMPONENT python EXCLUDE_FROM_ALL)
if(SKBUILD_METADATA_DIR)
  install(DIRECTORY ${package}/notices/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled COMPONENT python
          EXCLUDE_FROM_ALL)
endif()
