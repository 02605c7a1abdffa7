/* Starts the engine. rondel/_lifecycle/peers.py chooses how. */
#include "extension.h"

#include <stdlib.h>
#include <string.h>

static PyObject *publish_engine(rondel_status status, rondel_engine *engine)
{
    if (status == RONDEL_ERR_DISMISSED) {
        PyErr_SetNone(PyExc_SystemExit);
        return NULL;
    }
    if (status != RONDEL_OK)
        return rondel__none_or_raise(status);
    if (rondel_process_open(engine) != RONDEL_OK) {
        rondel_shutdown(engine);
        return PyErr_NoMemory();
    }
    rondel__watch_exit();
    return Py_NewRef(Py_None);
}

/* ---- On a part of an MPI job ---- */

static PyObject *start_on_comm(PyObject *Py_UNUSED(module), PyObject *handle)
{
    rondel_engine *engine;
    rondel_status status;
    PyThreadState *thread;
    long long comm;

    if (!PyArg_Parse(handle, "L", &comm))
        return NULL;
    thread = PyEval_SaveThread();
    status = rondel_init_comm(comm, &engine);
    PyEval_RestoreThread(thread);
    return publish_engine(status, engine);
}

static PyObject *start_on_ranks(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    rondel_engine *engine;
    rondel_status status;
    PyThreadState *thread;
    int count;
    int *ranks = rondel__ranks_of(tuple, &count);

    if (!ranks)
        return NULL;
    thread = PyEval_SaveThread();
    status = rondel_init_ranks(ranks, (size_t)count, &engine);
    PyEval_RestoreThread(thread);
    PyMem_Free(ranks);
    return publish_engine(status, engine);
}

/* ---- On a whole job ---- */

typedef struct python_allgather {
    PyObject *function;
    PyThreadState *thread; /* the caller's, while the engine starts */
    size_t ranks;
} python_allgather;

static bool call_function(const python_allgather *self, const void *mine,
                          void *all, size_t bytes)
{
    PyObject *result =
        PyObject_CallFunction(self->function, "y#", mine, (Py_ssize_t)bytes);
    Py_ssize_t length;
    char *data;

    if (result && PyBytes_AsStringAndSize(result, &data, &length) == 0) {
        if ((size_t)length == self->ranks * bytes)
            memcpy(all, data, (size_t)length);
        else
            rondel__raise(RONDEL_ERR_STATE,
                          "the ranks' start-up messages differ in size: do "
                          "all have the same version of Rondel?");
    }
    Py_XDECREF(result);
    return !PyErr_Occurred();
}

/* An exception stays set on the thread, and start_with() raises it. */
static const char *allgather(void *context, const void *mine, void *all,
                             size_t bytes)
{
    python_allgather *self = context;
    bool done;

    PyEval_RestoreThread(self->thread);
    done = !PyErr_Occurred() && call_function(self, mine, all, bytes);
    self->thread = PyEval_SaveThread();
    return done ? NULL : "Python has raised an exception";
}

/* Borrow the texts of a tuple of bytes, in an array that ends with NULL. It is
 * to be freed with PyMem_Free(). */
static const char **texts_of(PyObject *tuple)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    const char **texts = PyMem_Calloc((size_t)count + 1, sizeof *texts);

    if (!texts) {
        PyErr_NoMemory();
        return NULL;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "y", &texts[i])) {
            PyMem_Free(texts);
            return NULL;
        }
    }
    return texts;
}

static PyObject *start_with(PyObject *Py_UNUSED(module), PyObject *args)
{
    python_allgather python;
    rondel_init_options options = {.size = sizeof options, .context = &python};
    const char **settings;
    rondel_engine *engine;
    rondel_status status;
    PyObject *tuple;

    if (!PyArg_ParseTuple(args, "iiOO!", &options.rank, &options.ranks,
                          &python.function, &PyTuple_Type, &tuple))
        return NULL;
    options.settings = settings = texts_of(tuple);
    if (!settings)
        return NULL;
    options.allgather = python.function == Py_None ? NULL : allgather;
    python.ranks = (size_t)options.ranks;
    python.thread = PyEval_SaveThread();
    status = rondel_init_with(&options, &engine);
    PyEval_RestoreThread(python.thread);
    PyMem_Free(settings);
    return PyErr_Occurred() ? NULL : publish_engine(status, engine);
}

/* ---- What the process has been given ---- */

static PyObject *read_launch(PyObject *Py_UNUSED(module),
                             PyObject *Py_UNUSED(unused))
{
    rondel_launch_info info = {.size = sizeof info};
    rondel_status status = rondel_launch_read(&info);

    if (status != RONDEL_OK)
        return rondel__none_or_raise(status);
    return Py_BuildValue("siiNNN", info.launcher, info.rank, info.ranks,
                         PyBool_FromLong(info.uses_mpi),
                         PyBool_FromLong(info.mpi_is_running),
                         PyBool_FromLong(info.is_elastic));
}

/* os.environ does not see what C code sets. */
static PyObject *get_variable(PyObject *Py_UNUSED(module), PyObject *name)
{
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);

    return text ? Py_BuildValue("z", getenv(text)) : NULL;
}

static PyObject *forked(PyObject *Py_UNUSED(module),
                        PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(rondel_process_forked());
}

int rondel__add_start(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"start_on_comm", start_on_comm, METH_O, NULL},
        {"start_on_ranks", start_on_ranks, METH_O, NULL},
        {"start_with", start_with, METH_VARARGS, NULL},
        {"read_launch", read_launch, METH_NOARGS, NULL},
        {"getenv", get_variable, METH_O, NULL},
        {"forked", forked, METH_NOARGS, NULL},
        {0}};

    return PyModule_AddFunctions(module, functions);
}
