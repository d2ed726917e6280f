# A project of its own, which knows no language but C++. Copy this folder to start from it.
cmake_minimum_required(VERSION 3.25)
project(own_networks LANGUAGES CXX)

if(HALFTONE_URL)
  include(FetchContent)
  FetchContent_Declare(halftone GIT_REPOSITORY ${HALFTONE_URL} GIT_TAG ${HALFTONE_COMMIT})
  FetchContent_MakeAvailable(halftone)
elseif(NOT TARGET halftone::halftone)
  find_package(halftone 0.1 REQUIRED)
endif()

add_executable(own_networks main.cpp)
target_link_libraries(own_networks PRIVATE halftone::halftone)
