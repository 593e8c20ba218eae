cmake_minimum_required(VERSION 3.16)
project(classify C)

find_package(hexane REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE hexane::hexane)
