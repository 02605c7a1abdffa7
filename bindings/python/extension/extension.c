/* The exceptions, constants and helpers that the extension's files share. */
#include "extension.h"

static PyObject *rondel_error;

/* As in Horovod, the caller's own mistake is a ValueError. */
static PyObject *exception_of(rondel_status status)
{
    switch (status) {
    case RONDEL_ERR_INVALID:
    case RONDEL_ERR_BUSY:
    case RONDEL_ERR_SETTING:
        return PyExc_ValueError;
    case RONDEL_ERR_NOMEM:
        return PyExc_MemoryError;
    default:
        return rondel_error;
    }
}

PyObject *rondel__raise(rondel_status status, const char *message)
{
    /* Formatting accepts a message that was cut inside a UTF-8 character. */
    return PyErr_Format(exception_of(status), "%s", message);
}

PyObject *rondel__none_or_raise(rondel_status status)
{
    return status == RONDEL_OK ? Py_NewRef(Py_None)
                               : rondel__raise(status, rondel_last_error());
}

const rondel_set *rondel__acquire(int id)
{
    const char *why;
    const rondel_set *set = rondel_set_acquire(id, &why);

    if (!set)
        rondel__raise(rondel_process_forked() ? RONDEL_ERR_STATE
                                              : RONDEL_ERR_INVALID,
                      why);
    return set;
}

PyObject *rondel__tuple_of(const int64_t *numbers, int count)
{
    PyObject *tuple = PyTuple_New(count);

    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);

        if (!number || PyTuple_SetItem(tuple, i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

int rondel__add_basics(PyObject *module)
{
#ifdef RONDEL_WITH_CUDA
    PyObject *with_cuda = Py_True;
#else
    PyObject *with_cuda = Py_False;
#endif

    rondel_error = PyErr_NewExceptionWithDoc(
        "rondel.RondelError",
        "A call failed because ranks disagree, or one has left or failed.",
        PyExc_RuntimeError, NULL);
    if (PyModule_AddObjectRef(module, "RondelError", rondel_error) < 0 ||
        PyModule_AddObjectRef(module, "WITH_CUDA", with_cuda) < 0)
        return -1;
    return PyModule_AddStringConstant(module, "VERSION", rondel_version());
}
