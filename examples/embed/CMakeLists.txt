cmake_minimum_required(VERSION 3.16)
project(embed C)

find_package(hexane REQUIRED)
foreach(program classify detect)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE hexane::hexane)
endforeach()
