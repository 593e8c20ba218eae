# Makes <this folder>/<file>.inc, which holds the file's text as a string literal.
function(embed_text file)
  file(READ ${file} text)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  file(CONFIGURE OUTPUT ${HEXANE_GENERATED_DIR}/${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endfunction()
