string(COMPARE EQUAL "${CMAKE_BUILD_TYPE}" Release is_release)
option(WARPLOOM_PRECOMPILE "Precompile the headers that most files include" ${is_release})

# Further arguments are more headers.
function(precompile_common_headers target)
  if(WARPLOOM_PRECOMPILE)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <array> <filesystem> <functional> <map> <memory> <mutex> <optional> <set> <span> <sstream> <string>
      <variant> <vector> <fmt/format.h> <fmt/ranges.h> ${ARGN})
  endif()
endfunction()
