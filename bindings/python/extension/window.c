/* A group's windows, each of which a capsule owns. */
#include "extension.h"

#define CAPSULE_NAME "rondel.window"

/* Freeing may wait for the GPU, so other threads get the GIL meanwhile. */
static void free_window(rondel_window *window)
{
    PyThreadState *thread = PyEval_SaveThread();

    rondel_window_free(window);
    PyEval_RestoreThread(thread);
}

static void destroy(PyObject *capsule)
{
    if (!rondel_process_forked())
        free_window(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static PyObject *owner_and_address(rondel_window *window)
{
    PyObject *capsule = PyCapsule_New(window, CAPSULE_NAME, destroy);

    if (!capsule) {
        free_window(window);
        return NULL;
    }
    return Py_BuildValue("NN", capsule,
                         PyLong_FromVoidPtr(rondel_window_memory(window)));
}

static PyObject *create_window(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rondel_set *set;
    rondel_window *window;
    PyThreadState *thread;
    rondel_status status;
    Py_ssize_t bytes;
    int id;

    if (!PyArg_ParseTuple(args, "in", &id, &bytes))
        return NULL;
    set = rondel__acquire(id);
    if (!set)
        return NULL;
    thread = PyEval_SaveThread();
    status = rondel_window_create(set->group, (size_t)bytes, &window);
    rondel_set_release(set);
    PyEval_RestoreThread(thread);
    if (status == RONDEL_OK)
        return owner_and_address(window);
    return rondel__none_or_raise(status == RONDEL_ERR_UNSUPPORTED ? RONDEL_OK
                                                                  : status);
}

int rondel__add_windows(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"create_window", create_window, METH_VARARGS, NULL}, {0}};

    return PyModule_AddFunctions(module, functions);
}
