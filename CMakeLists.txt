cmake_minimum_required(VERSION 3.22)
project(warploom VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(WARPLOOM_TESTS "Build the tests" ON)
option(WARPLOOM_PYTHON "Build the Python package" ON)

# Nodes are built with designated initializers that leave most fields at their defaults.
# A newer compiler's warning must not stop `pip install`, which builds no tests.
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${WARPLOOM_TESTS}>:-Werror> -Wno-missing-field-initializers)
# Clang blames the caller of `stable_sort` for what libstdc++ 12 calls inside it.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)

include(cmake/build_speed.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(ISL_LIBRARY isl REQUIRED)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/(cli/|api/warploom.cpp)")
include(cmake/embed.cmake)
add_library(warploom_core STATIC ${core_sources} ${embedded_source})
target_include_directories(warploom_core PUBLIC src include)
target_link_libraries(warploom_core PUBLIC fmt::fmt ${ISL_LIBRARY} ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)

find_package(Boost REQUIRED CONFIG COMPONENTS context)
target_link_libraries(warploom_core INTERFACE $<LINK_ONLY:Boost::context>)

# The emulator is too slow to use without optimisation.
if(NOT WARPLOOM_UNITY)
  file(GLOB emulator_sources src/sim/emulator/*.cpp)
  set_source_files_properties(${emulator_sources} PROPERTIES COMPILE_OPTIONS -O2)
endif()

if(WARPLOOM_PYTHON)
  add_subdirectory(python)
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(warploom ${cli_sources})
target_compile_definitions(warploom PRIVATE WARPLOOM_VERSION="${PROJECT_VERSION}")
# Linked in, so that a copy of the command needs no library that the Python package does not bring.
find_library(MINIZIP_LIBRARY libminizip.a REQUIRED)
find_library(ZLIB_LIBRARY libz.a REQUIRED)
target_link_libraries(warploom PRIVATE warploom_core nlohmann_json::nlohmann_json ${MINIZIP_LIBRARY} ${ZLIB_LIBRARY})

precompile_common_headers(warploom_core)
compile_by_folder(warploom_core)
compile_by_folder(warploom)
include(cmake/package.cmake)

if(WARPLOOM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
