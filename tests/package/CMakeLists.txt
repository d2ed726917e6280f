# A user's project, which knows no language but C++. as_a_user.sh builds it outside the checkout.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(HALFTONE_URL)
  include(FetchContent)
  FetchContent_Declare(halftone GIT_REPOSITORY ${HALFTONE_URL} GIT_TAG ${HALFTONE_COMMIT})
  FetchContent_MakeAvailable(halftone)
else()
  find_package(halftone 0.1 REQUIRED)
endif()

add_executable(user main.cpp)
target_link_libraries(user PRIVATE halftone::halftone)
