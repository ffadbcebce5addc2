# Most of a file's compile time goes to the templates that every file instantiates, so a release build compiles
# each folder as one unit. Names in unnamed namespaces must therefore differ within a folder.
string(COMPARE EQUAL "${CMAKE_BUILD_TYPE}" Release is_release)
option(WARPLOOM_UNITY "Compile each folder as one unit, and precompile common headers" ${is_release})

# Higher levels take far longer, and the passes spend their time in isl and in the allocator.
string(REPLACE -O3 -O1 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Further arguments are more headers.
function(precompile_common_headers target)
  if(WARPLOOM_UNITY)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <array> <filesystem> <functional> <map> <memory> <mutex> <optional> <set> <span> <sstream> <string>
      <variant> <vector> <fmt/format.h> <fmt/ranges.h> ${ARGN})
  endif()
endfunction()

function(compile_by_folder target)
  if(NOT WARPLOOM_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # One file's constants would seem to be shadowed by the next one's variables.
  target_compile_options(${target} PRIVATE -Wno-shadow $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    # The HIP runtime mirrors the CUDA one name for name.
    string(REPLACE /runtime/hip_ /runtime/hip/ path ${source})
    if(path MATCHES ".*/(src|python)/(.*)/")
      string(REPLACE / _ group ${CMAKE_MATCH_2})
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
  # These run at every call, or at every element. GCC 12 crashes on headers precompiled at another level.
  foreach(hot api runtime sim sim_emulator)
    set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${hot}_cxx.cxx
      PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ${is_release})
  endforeach()
endfunction()
