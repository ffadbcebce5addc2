# warploom::warploom is the library behind <warploom/warploom.h>, and warploom::command is the `warploom` command.
include(${CMAKE_CURRENT_LIST_DIR}/warploom-targets.cmake)

# warploom_add_kernel(NAME FILE path [KERNEL name] [TARGET target] [SIZES M=4096...] [STRIDES w=1,4096...]
#                     [SET key=value...])
#
# Compiles a kernel ahead of time into the static library NAME, which needs no warploom to link or to run. Its users
# include "NAME.h". TARGET is cpu unless given; a GPU target needs the project to enable CUDA or HIP.
function(warploom_add_kernel name)
  cmake_parse_arguments(PARSE_ARGV 1 kernel "" "FILE;KERNEL;TARGET" "SIZES;STRIDES;SET")
  if(NOT kernel_FILE OR kernel_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: warploom_add_kernel(NAME FILE path [KERNEL name] [TARGET target] [SIZES ...] "
                        "[STRIDES ...] [SET ...])")
  endif()
  if(NOT kernel_TARGET)
    set(kernel_TARGET cpu)
  endif()
  if(kernel_TARGET MATCHES "^sm_")
    set(language CUDA)
    set(extension cu)
  elseif(kernel_TARGET MATCHES "^gfx")
    set(language HIP)
    set(extension hip)
  else()
    set(language CXX)
    set(extension cpp)
  endif()
  if(NOT CMAKE_${language}_COMPILER_LOADED)
    message(FATAL_ERROR "warploom_add_kernel(${name}): target ${kernel_TARGET} needs enable_language(${language})")
  endif()

  list(TRANSFORM kernel_KERNEL PREPEND --kernel=)
  list(TRANSFORM kernel_SIZES PREPEND --size=)
  list(TRANSFORM kernel_STRIDES PREPEND --strides=)
  list(TRANSFORM kernel_SET PREPEND --set=)
  get_filename_component(file ${kernel_FILE} ABSOLUTE)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}_kernel)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/${name}.${extension} ${folder}/${name}.h VERBATIM
    COMMAND warploom::command compile ${file} --target ${kernel_TARGET} --untuned -o ${folder}/${name}.${extension}
            ${kernel_KERNEL} ${kernel_SIZES} ${kernel_STRIDES} ${kernel_SET}
    DEPENDS ${file} warploom::command)

  add_library(${name} STATIC ${folder}/${name}.${extension} ${folder}/${name}.h)
  target_include_directories(${name} PUBLIC ${folder})
  set_target_properties(${name} PROPERTIES ${language}_STANDARD 20 POSITION_INDEPENDENT_CODE ON)
  if(language STREQUAL CUDA)
    # These targets use instructions that only the architecture ending in `a` has, which is for that one chip.
    string(REGEX REPLACE "^sm_" "" architecture ${kernel_TARGET})
    string(REGEX REPLACE "^(90|100|120)$" "\\1a" architecture ${architecture})
    set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES OFF CUDA_STANDARD 17)
    target_compile_options(${name} PRIVATE
      "--generate-code=arch=compute_${architecture},code=[sm_${architecture},compute_${architecture}]")
  elseif(language STREQUAL HIP)
    set_target_properties(${name} PROPERTIES HIP_ARCHITECTURES ${kernel_TARGET})
  else()
    find_package(OpenMP REQUIRED COMPONENTS CXX)
    target_compile_options(${name} PRIVATE -O3 -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
    target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  endif()
endfunction()
