# Writes OUTPUT, the definition of embedded_files(). FILES are paths under ROOT, separated by commas.
string(REPLACE "," ";" files "${FILES}")
set(entries "")
foreach(file IN LISTS files)
    file(READ "${ROOT}/${file}" content)
    string(REGEX REPLACE "^backend/device/" "" name "${file}")
    string(APPEND entries "{\"${name}\", R\"embedded(${content})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"backend/support/embedded.h\"
const std::map<std::string, std::string> &sylvite::backend::embedded_files() {
    static const std::map<std::string, std::string> files = {\n${entries}};
    return files;
}
")
