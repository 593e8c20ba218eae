# cmake -DFOLDER=DIR -P sign_skels.cmake
#
# Windows lets the DSP load only skels that a signed catalog lists. This writes hexane.inf for those in a folder and, if
# HEXAGON_HTP_CERT names a .pfx file, makes and signs hexane.cat. The tools are on PATH or under WINDOWS_SDK_BIN.
cmake_minimum_required(VERSION 3.25)

cmake_path(ABSOLUTE_PATH FOLDER NORMALIZE)
file(GLOB skels RELATIVE ${FOLDER} ${FOLDER}/libhexane_v*_skel.so)
if(NOT skels)
  message(FATAL_ERROR "There are no skels in '${FOLDER}'; name their folder with -DFOLDER")
endif()
list(JOIN skels "\r\n" copied)
list(JOIN skels " = 1\r\n" listed)

# Directory 13 is the package's own, in the driver store.
file(CONFIGURE OUTPUT ${FOLDER}/hexane.inf NEWLINE_STYLE CRLF @ONLY CONTENT [[
[Version]
Signature = "$WINDOWS NT$"
Class = ComputeAccelerator
ClassGuid = {F01A9D53-3FF6-48D2-9F97-C8A7004BE10C}
Provider = "Hexane"
DriverVer = 01/01/2026,1.0.0.0
CatalogFile = hexane.cat
PnpLockdown = 1

[SourceDisksNames]
1 = "Hexane's skels"

[SourceDisksFiles]
@listed@ = 1

[DestinationDirs]
Skels = 13

[DefaultInstall.NTarm64]
CopyFiles = Skels

[Skels]
@copied@
]])

# An earlier catalog may be of other skels.
file(REMOVE ${FOLDER}/hexane.cat)
set(certificate "$ENV{HEXAGON_HTP_CERT}")
if(NOT certificate)
  return()
endif()

function(run_tool)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "NAMES;ARGUMENTS")
  find_program(tool NAMES ${arg_NAMES} HINTS ENV WINDOWS_SDK_BIN PATH_SUFFIXES arm64 x64 x86 NO_CACHE)
  set(status "it is neither on PATH nor under WINDOWS_SDK_BIN")
  if(tool)
    execute_process(COMMAND ${tool} ${arg_ARGUMENTS} WORKING_DIRECTORY ${FOLDER} RESULT_VARIABLE status)
  endif()
  if(NOT status EQUAL 0)
    file(REMOVE ${FOLDER}/hexane.cat)
    list(GET arg_NAMES 0 name)
    message(FATAL_ERROR "The skels are not signed, as ${name} failed: ${status}")
  endif()
endfunction()

if(EXISTS ${certificate})  # under WSL it may instead be a Windows path, which is passed on as it is
  cmake_path(ABSOLUTE_PATH certificate)
endif()
run_tool(NAMES inf2cat Inf2Cat.exe ARGUMENTS /driver:. /os:10_25H2_ARM64)
run_tool(NAMES signtool signtool.exe ARGUMENTS sign /fd sha256 /f ${certificate} hexane.cat)
