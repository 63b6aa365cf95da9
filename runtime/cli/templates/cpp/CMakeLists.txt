cmake_minimum_required(VERSION 3.16)
project({{library}} LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
find_package(Threads REQUIRED)

# Tenon opens only libraries whose names end in _backend.
add_library({{library}} MODULE {{sources}})
target_include_directories({{library}} PRIVATE sdk)
target_compile_features({{library}} PRIVATE cxx_std_17)
target_compile_options({{library}} PRIVATE "$<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-Wall;-Wextra>")
target_link_libraries({{library}} PRIVATE Threads::Threads)
set_target_properties({{library}} PROPERTIES
  # The same place and name with every generator. A module would otherwise end in .so on macOS.
  LIBRARY_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}>"
  PREFIX lib
  SUFFIX "${CMAKE_SHARED_LIBRARY_SUFFIX}"
  # Plugins share a process, so none of this one's classes may stand in for another's.
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

# One of the folders that an installed Tenon searches.
install(TARGETS {{library}} LIBRARY DESTINATION lib/tenon/backends)
