/* Stops the engine as the process exits, after Python. See
 * rondel/_lifecycle/exits.py. */
#include "extension.h"

#include <stdio.h>
#include <stdlib.h>

/* Unless the status is 0, the peers are told that this rank has aborted. */
static void stop_engine(int status)
{
    const char *why;
    const rondel_set *world = rondel_set_acquire(RONDEL_GLOBAL_SET, &why);
    char reason[64];

    if (!world)
        return;
    snprintf(reason, sizeof reason, "it exited with status %d", status);
    if (status != 0)
        rondel_abort(world->engine, reason);
    rondel_stop(world->engine);
    rondel_set_release(world);
}

#ifdef __GLIBC__
static void stop_after_failure(int status, void *unused)
{
    (void)unused;
    if (status != 0)
        stop_engine(status);
}
#endif

void rondel__watch_exit(void)
{
#ifdef __GLIBC__
    static bool registered;

    registered = registered || on_exit(stop_after_failure, NULL) == 0;
#endif
}

static PyObject *announce_exit(PyObject *Py_UNUSED(module), PyObject *number)
{
    int status;

    if (!PyArg_Parse(number, "i", &status))
        return NULL;
    rondel_announce_exit(status);
    return Py_NewRef(Py_None);
}

static PyObject *prepare_exit(PyObject *Py_UNUSED(module), PyObject *number)
{
    PyThreadState *thread;
    int status;

    if (!PyArg_Parse(number, "i", &status))
        return NULL;
    thread = PyEval_SaveThread();
    stop_engine(status);
    rondel_prepare_exit(status);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

/* Unlike os._exit(), this waits for the other ranks that fail. */
static PyObject *exit_process(PyObject *Py_UNUSED(module), PyObject *number)
{
    int status;

    if (PyArg_Parse(number, "i", &status))
        exit(status);
    return NULL;
}

/* Py_AtExit() runs the newest function first, so the next two run before the
 * one in which mpi4py finalizes or aborts MPI. */

static int failing_status;

static void exit_now(void)
{
    exit(failing_status);
}

static PyObject *skip_finalizers(PyObject *Py_UNUSED(module), PyObject *number)
{
    if (!PyArg_Parse(number, "i", &failing_status))
        return NULL;
    Py_AtExit(exit_now);
    return Py_NewRef(Py_None);
}

static void stop_now(void)
{
    stop_engine(0);
}

static PyObject *stop_before_finalizers(PyObject *Py_UNUSED(module),
                                        PyObject *Py_UNUSED(unused))
{
    Py_AtExit(stop_now);
    return Py_NewRef(Py_None);
}

int rondel__add_exits(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"announce_exit", announce_exit, METH_O, NULL},
        {"prepare_exit", prepare_exit, METH_O, NULL},
        {"exit", exit_process, METH_O, NULL},
        {"skip_finalizers", skip_finalizers, METH_O, NULL},
        {"stop_before_finalizers", stop_before_finalizers, METH_NOARGS, NULL},
        {0}};

    return PyModule_AddFunctions(module, functions);
}
