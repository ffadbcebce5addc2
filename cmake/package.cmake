# What leaves the build tree: `cmake --install`, and the `bundle` target.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The public header's library. It exports nothing else, so the compiler's own names cannot clash with a user's.
add_library(warploom_library SHARED src/api/warploom.cpp)
set_target_properties(warploom_library PROPERTIES
  OUTPUT_NAME warploom EXPORT_NAME warploom VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(warploom_library INTERFACE cxx_std_17)
target_include_directories(warploom_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(warploom_library PRIVATE warploom_core)
target_link_options(warploom_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)

set_target_properties(warploom PROPERTIES EXPORT_NAME command)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/warploom)
install(TARGETS warploom warploom_library EXPORT warploom-targets)
install(DIRECTORY include/warploom TYPE INCLUDE)
install(EXPORT warploom-targets NAMESPACE warploom:: DESTINATION ${config_folder})
write_basic_package_version_file(warploom-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/warploom-config.cmake ${PROJECT_BINARY_DIR}/warploom-config-version.cmake
        DESTINATION ${config_folder})

# A stripped folder that runs wherever it is copied: bundle/warploom, and the package under bundle/python. The command
# finds its libraries beside the package's.
if(WARPLOOM_PYTHON)
  set_target_properties(warploom PROPERTIES BUILD_RPATH "$ORIGIN/python/warploom;$ORIGIN")
  target_link_options(warploom PRIVATE LINKER:--disable-new-dtags)
  add_custom_target(bundle VERBATIM
    COMMAND ${CMAKE_COMMAND} -E rm -rf bundle
    COMMAND ${CMAKE_COMMAND} -E copy_directory python/warploom bundle/python/warploom
    COMMAND ${CMAKE_COMMAND} -E copy_directory python/warploom-${PROJECT_VERSION}.dist-info
            bundle/python/warploom-${PROJECT_VERSION}.dist-info
    COMMAND ${CMAKE_STRIP} -o bundle/warploom $<TARGET_FILE:warploom>
    COMMAND ${CMAKE_STRIP} bundle/python/warploom/$<TARGET_FILE_NAME:warploom_native>)
  add_dependencies(bundle warploom warploom_python)
endif()
