find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(PkgConfig REQUIRED)
pkg_check_modules(FileFormats REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux libexif yaml-0.1)

hexane_library(hexane_files files PUBLIC hexane_import hexane_options
               PRIVATE Eigen3::Eigen PkgConfig::Archives PkgConfig::FileFormats)

hexane_library(hexane_report report.cc report.h PUBLIC hexane_import)

hexane_library(hexane_app . EXCLUDE "/app/+(files/|report)" PUBLIC hexane_compare hexane_device hexane_files hexane_report)

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  foreach(target hexane_files hexane_report hexane_app)
    target_precompile_headers(${target} REUSE_FROM hexane_compiler_pch)
  endforeach()
endif()
reuse_from_release(hexane_report)
