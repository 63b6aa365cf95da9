cmake_minimum_required(VERSION 3.16)
project(examples C)

find_package(Tenon 0.1 REQUIRED)

add_executable(digits digits.c)
target_link_libraries(digits PRIVATE Tenon::tenon)

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_executable(camera camera.cpp)
  target_link_libraries(camera PRIVATE Tenon::cpp)
endif()
