# A project of its own, since only the readers need the sanitizers: `make sanitize`.
cmake_minimum_required(VERSION 3.22)
project(warploom_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(WARPLOOM_UNITY ON)
include(../../cmake/build_speed.cmake)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

set(src ${PROJECT_SOURCE_DIR}/../../src)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${src}/ir/*.cpp ${src}/target/*.cpp ${src}/frontend/*.cpp)
add_executable(fuzz_readers readers.cpp ${sources} ${src}/runtime/tensor.cpp
  ${src}/cli/npy.cpp ${src}/cli/npz.cpp ${src}/cli/safetensors.cpp ${src}/cli/stored_array.cpp)
target_include_directories(fuzz_readers PRIVATE ${src})
target_link_libraries(fuzz_readers PRIVATE fmt::fmt nlohmann_json::nlohmann_json minizip)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz_readers PRIVATE ${sanitizers} -gline-tables-only -D_GLIBCXX_ASSERTIONS
  -Wno-deprecated-declarations)
target_link_options(fuzz_readers PRIVATE ${sanitizers})
precompile_common_headers(fuzz_readers)
compile_by_folder(fuzz_readers)
