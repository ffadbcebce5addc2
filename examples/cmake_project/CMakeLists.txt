cmake_minimum_required(VERSION 3.22)
project(sample LANGUAGES C CXX)

find_package(warploom REQUIRED)

# Compiled when it is first called.
add_executable(just_in_time just_in_time.cpp)
target_link_libraries(just_in_time PRIVATE warploom::warploom)

# Compiled with the project; the program needs no warploom. Odd sizes give code that assumes no divisibility.
warploom_add_kernel(affine FILE affine.loom SIZES M=63 K=63)
add_executable(ahead_of_time ahead_of_time.c)
target_link_libraries(ahead_of_time PRIVATE affine)

option(SAMPLE_CUDA "Also build a tensor-core kernel with nvcc" OFF)
if(SAMPLE_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES 90)
  enable_language(CUDA)
  warploom_add_kernel(linear_gelu FILE ../linear_gelu.loom TARGET sm_90 SIZES M=4096 N=4096 K=4096)
endif()
