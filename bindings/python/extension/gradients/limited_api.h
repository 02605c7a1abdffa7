/* Includes the part of Python's C API that every version from 3.10 on has. */
#ifndef RONDEL_PYTHON_LIMITED_API_H
#define RONDEL_PYTHON_LIMITED_API_H

#define PY_SSIZE_T_CLEAN
/* Avoid Py_RETURN_NONE: with the headers of 3.12, it would break before it. */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

/*
 * The buffer protocol joined the stable ABI in 3.11. Python 3.10 already has
 * the same layout, numbers and functions, but its limited API hides them.
 */
typedef struct {
    void *buf;
    PyObject *obj;
    Py_ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

#define PyBUF_ND 0x0008
#ifndef Py_bf_getbuffer
#define Py_bf_getbuffer 1
#endif

PyAPI_FUNC(int)
    PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
PyAPI_FUNC(int)
    PyBuffer_FillInfo(Py_buffer *view, PyObject *object, void *memory,
                      Py_ssize_t bytes, int readonly, int flags);
PyAPI_FUNC(void) PyBuffer_Release(Py_buffer *view);

/* Steal what a call returned, and return 0, or -1 if the call failed. */
static inline int rondel__discard(PyObject *value)
{
    Py_XDECREF(value);
    return value ? 0 : -1;
}

#endif
