#include "compiler/python/bridge.h"

namespace sylvite::backend::python {
namespace {

const BindingTable &bindings() {
    static const BindingTable all = [] {
        BindingTable table;
        bind_directives(table);
        bind_building(table);
        return table;
    }();
    return all;
}

} // namespace

extern "C" {

Session *sylvite_python_open() {
    return new Session;
}

void sylvite_python_close(Session *session) {
    delete session;
}

/// pybind11 hands out an object's address only to those who show its type.
const std::type_info *sylvite_python_type(const char *name) {
    static const std::map<std::string_view, const std::type_info *> types = {{"Expr", &typeid(Expr)},
                                                                             {"Func", &typeid(Func)},
                                                                             {"Parameter", &typeid(Parameter)},
                                                                             {"Pipeline", &typeid(Pipeline)}};
    return types.at(name);
}

/// If it fails, `result` is the message.
bool sylvite_python_call(Session *session, const char *function, const Word *arguments, Word *result) {
    try {
        *result = bindings().at(function)(*session, arguments);
        return true;
    } catch (const Halide::Error &error) {
        *result = to_word(*session, std::string(error.what()));
    } catch (const std::exception &error) {
        *result = to_word(*session, std::string(error.what()));
    }
    return false;
}
}

} // namespace sylvite::backend::python
