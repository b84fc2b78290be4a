// What sylvite.compiler calls, by ctypes. Halide's objects cross as pointers, so this uses nothing of Python's ABI.
#pragma once
#include "backend/algorithm/ir.h"

#include <any>
#include <bit>
#include <deque>
#include <span>

namespace sylvite::backend::python {

/// A number or an address. A list is the address of its length, which its items follow.
using Word = int64_t;

/// What calls have returned by value, or must share. Python holds one for each build.
struct Session {
    std::deque<std::any> kept;
};

/// The arguments of a call. A member function's object comes first.
using Binding = std::function<Word(Session &, const Word *)>;
using BindingTable = std::map<std::string, Binding>;

template <class T>
constexpr bool is_vector = false;
template <class T>
constexpr bool is_vector<std::vector<T>> = true;

template <class Parameter>
decltype(auto) from_word(Word word) {
    using T = std::remove_cvref_t<Parameter>;
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
        return static_cast<T>(word);
    } else if constexpr (std::is_pointer_v<T>) {
        return std::bit_cast<T>(word);
    } else if constexpr (std::is_same_v<T, std::string>) {
        return std::string(std::bit_cast<const char *>(word));
    } else if constexpr (is_vector<T>) {
        const auto *list = std::bit_cast<const Word *>(word);
        T items;
        for (const Word item : std::span(list + 1, list[0])) items.push_back(from_word<typename T::value_type>(item));
        return items;
    } else {
        return *std::bit_cast<T *>(word);
    }
}

template <class Result>
Word to_word(Session &session, Result &&result) {
    using T = std::remove_cvref_t<Result>;
    if constexpr (std::is_lvalue_reference_v<Result>) {
        return std::bit_cast<Word>(&result);
    } else if constexpr (std::is_same_v<T, std::string>) {
        return std::bit_cast<Word>(
            session.kept.emplace_back().template emplace<T>(std::forward<Result>(result)).c_str());
    } else {
        return std::bit_cast<Word>(&session.kept.emplace_back().template emplace<T>(std::forward<Result>(result)));
    }
}

template <class Result, class... Parameters>
Binding binding_of(std::function<Result(Parameters...)> function) {
    return [function](Session &session, const Word *words) {
        return [&]<size_t... index>(std::index_sequence<index...>) -> Word {
            if constexpr (std::is_void_v<Result>) {
                function(from_word<Parameters>(words[index])...);
                return 0;
            } else {
                return to_word<Result>(session, function(from_word<Parameters>(words[index])...));
            }
        }(std::index_sequence_for<Parameters...>());
    };
}

template <class Result, class Object, class... Parameters>
Binding bound(Result (Object::*member)(Parameters...)) {
    return binding_of(std::function<Result(Object &, Parameters...)>(member));
}

template <class Callable>
Binding bound(Callable callable) {
    return binding_of(std::function(callable));
}

void bind_directives(BindingTable &bindings);
void bind_building(BindingTable &bindings);

} // namespace sylvite::backend::python
