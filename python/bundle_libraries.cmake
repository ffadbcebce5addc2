# Copies the shared libraries that MODULE needs, other than the C and C++ runtimes, to its folder, with the notices
# that Debian's packages carry.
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

# The last five are header-only. GMP's notice refers to the two licence texts.
file(MAKE_DIRECTORY ${folder}/notices)
foreach(package libisl-dev libgmp-dev libfmt-dev libboost-context-dev libminizip-dev zlib1g-dev libxxhash-dev
                nlohmann-json3-dev libcli11-dev libdlpack-dev libutfcpp-dev)
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(COPY_FILE /usr/share/doc/${package}/copyright ${folder}/notices/${package} ONLY_IF_DIFFERENT)
  endif()
endforeach()
file(GLOB licences /usr/share/common-licenses/LGPL-3 /usr/share/common-licenses/GPL-3)
file(COPY ${licences} DESTINATION ${folder}/notices)
