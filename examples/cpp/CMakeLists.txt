# gyrotrack tracks export fast -o tracker
# cmake -S examples/cpp -B build -DGYROTRACK_DIR=tracker && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(find_tracks CXX)

set(GYROTRACK_DIR "" CACHE PATH "The folder that `gyrotrack tracks export` wrote")
if(NOT EXISTS "${GYROTRACK_DIR}/gyrotrack.h")
  message(FATAL_ERROR "Give -DGYROTRACK_DIR=FOLDER, where FOLDER is from `gyrotrack tracks export`")
endif()

add_library(gyrotrack SHARED IMPORTED)
set_target_properties(gyrotrack PROPERTIES
  IMPORTED_LOCATION "${GYROTRACK_DIR}/libgyrotrack.so"
  INTERFACE_INCLUDE_DIRECTORIES "${GYROTRACK_DIR}")

find_package(Threads REQUIRED)
add_executable(find_tracks find_tracks.cpp)
target_compile_features(find_tracks PRIVATE cxx_std_17)
target_link_libraries(find_tracks PRIVATE gyrotrack Threads::Threads)
