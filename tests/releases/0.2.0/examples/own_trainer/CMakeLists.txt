# A project of its own, which knows no language but C++. Copy this folder to start from it.
cmake_minimum_required(VERSION 3.25)
project(own_trainer LANGUAGES CXX)

if(NOT TARGET halftone::trainer)
  find_package(halftone 0.2 REQUIRED COMPONENTS trainer)
endif()

add_executable(own_trainer main.cpp)
target_link_libraries(own_trainer PRIVATE halftone::trainer)
