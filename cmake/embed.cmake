# Builds the text of every file under device/ into the library, which therefore needs no files at run time.
# Included, it defines the rule; run as a script, it is the rule's command.
if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE paths RELATIVE ${FOLDER} ${FOLDER}/*)
  set(rows "")
  foreach(path IN LISTS paths)
    file(READ ${FOLDER}/${path} text)
    string(APPEND rows "{\"${path}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(WRITE ${OUTPUT} "#include \"emit/device_files.h\"
std::span<const warploom::DeviceFile> warploom::device_files() {
static constexpr DeviceFile files[] = {\n${rows}};\nreturn files;\n}\n")
else()
  file(GLOB_RECURSE device_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/device/*)
  set(embedded_source ${PROJECT_BINARY_DIR}/device_files.cpp)
  add_custom_command(
    OUTPUT ${embedded_source}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/device -DOUTPUT=${embedded_source} -P ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${device_files} ${CMAKE_CURRENT_LIST_FILE}
    COMMENT "Embedding device/"
    VERBATIM)
endif()
