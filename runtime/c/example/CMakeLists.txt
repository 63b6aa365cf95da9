cmake_minimum_required(VERSION 3.16)
project(digits C)

find_package(Tenon 0.1 REQUIRED)

add_executable(digits digits.c)
target_link_libraries(digits PRIVATE Tenon::tenon)
