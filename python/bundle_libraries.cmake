# Copies the shared libraries that MODULE needs, other than the C and C++ runtimes, to its folder.
get_filename_component(folder ${MODULE} DIRECTORY)
file(GET_RUNTIME_DEPENDENCIES MODULES ${MODULE} RESOLVED_DEPENDENCIES_VAR libraries
  CONFLICTING_DEPENDENCIES_PREFIX conflicts
  PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|asan|ubsan))\\.so")
foreach(library IN LISTS libraries)
  get_filename_component(name ${library} NAME)
  if(NOT EXISTS ${folder}/${name})
    file(COPY_FILE ${library} ${folder}/${name})
  endif()
endforeach()
