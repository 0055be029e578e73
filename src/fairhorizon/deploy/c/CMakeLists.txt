# In your own project: add_subdirectory(this folder), and link the target `controller`.
cmake_minimum_required(VERSION 3.13)
project(controller C)

option(CONTROLLER_NATIVE "Use every instruction of the CPU that builds it" OFF)

add_library(controller STATIC controller.c)
set_target_properties(controller PROPERTIES C_STANDARD 99 POSITION_INDEPENDENT_CODE ON)
target_include_directories(controller PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
if(NOT MSVC)
  target_link_libraries(controller PUBLIC m)
  # Unoptimised, its vectors are many times slower.
  target_compile_options(controller PRIVATE
    $<$<NOT:$<CONFIG:Debug>>:-O2> -fno-math-errno -fno-trapping-math)
endif()
if(CONTROLLER_NATIVE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86|AMD64|amd64")
  target_compile_options(controller PRIVATE -march=native)
elseif(CONTROLLER_NATIVE)
  target_compile_options(controller PRIVATE -mcpu=native)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(example example.c)
  target_link_libraries(example PRIVATE controller)
endif()
