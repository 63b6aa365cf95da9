# find_package(Tenon) gives the targets Tenon::tenon for tenon.h and Tenon::cpp for tenon.hpp, and
# Tenon_BACKEND_DIR, where plugins go.

# Relative to this file, so that the tree can be moved.
get_filename_component(_tenon_prefix "${CMAKE_CURRENT_LIST_FILE}" REALPATH)
get_filename_component(_tenon_prefix "${_tenon_prefix}/../../../.." ABSOLUTE)

set(Tenon_BACKEND_DIR "${_tenon_prefix}/lib/tenon/backends")

if(NOT TARGET Tenon::tenon)
  add_library(Tenon::tenon SHARED IMPORTED)
  set_target_properties(Tenon::tenon PROPERTIES
    IMPORTED_LOCATION "${_tenon_prefix}/lib/libtenon.so.1"
    IMPORTED_SONAME libtenon.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_tenon_prefix}/include")
  add_library(Tenon::cpp INTERFACE IMPORTED)
  set_target_properties(Tenon::cpp PROPERTIES
    INTERFACE_LINK_LIBRARIES Tenon::tenon
    INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()

unset(_tenon_prefix)
