/*
 * The C++ objects that show through TensorFlow's C interface, as libstdc++
 * lays them out. That has been frozen since GCC 5, and knowing it spares users
 * a C++ compiler that agrees with TensorFlow's.
 */
#ifndef RONDEL_BINDINGS_TENSORFLOW_LIBSTDCXX_H
#define RONDEL_BINDINGS_TENSORFLOW_LIBSTDCXX_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* This is std::__throw_bad_function_call(), which only libstdc++ has. */
#define LIBSTDCXX_ONLY_SYMBOL "_ZSt25__throw_bad_function_callv"
#define LIBSTDCXX_OPERATOR_NEW "_Znwm"
#define LIBSTDCXX_OPERATOR_DELETE "_ZdlPv"

/* std::function. What is stored in place is trivially copyable. */
typedef struct cxx_function {
    void *storage[2];
    bool (*manage)(void *to, const void *from, int operation);
    void (*invoke)(const void *storage);
} cxx_function;

/* std::string, with its text outside it. */
typedef struct cxx_string {
    const char *data;
    size_t bytes;
    size_t capacity;
    size_t unused;
} cxx_string;

/** The text must come from operator new if C++ is to destroy the string. */
static inline cxx_string cxx_string_of(const char *text)
{
    return (cxx_string){text, strlen(text), strlen(text), 0};
}

/* std::optional<std::string> */
typedef struct cxx_optional_string {
    cxx_string value;
    bool engaged;
} cxx_optional_string;

#endif
