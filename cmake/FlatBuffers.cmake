find_program(FLATC flatc REQUIRED)

# flatbuffers_header(<schema> <result> [flatc's flags...]): the header is included by the schema's own path.
function(flatbuffers_header schema result)
  cmake_path(ABSOLUTE_PATH schema)
  cmake_path(RELATIVE_PATH schema BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE relative)
  string(REPLACE .fbs _generated.h header ${HEXANE_GENERATED_DIR}/${relative})
  cmake_path(GET header PARENT_PATH folder)
  add_custom_command(OUTPUT ${header} COMMAND ${FLATC} --cpp --scoped-enums ${ARGN} -o ${folder} ${schema}
                     DEPENDS ${schema} VERBATIM)
  set(${result} ${header} PARENT_SCOPE)
endfunction()
