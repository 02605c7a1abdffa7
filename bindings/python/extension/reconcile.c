/* _core.reconcile(), for the calls that a rank may skip. */
#include "extension.h"

/* Each item is (name, (variant, is_made)), and keeps its name alive. */
static int read_calls(PyObject *items, rondel_optional_call *calls)
{
    for (Py_ssize_t i = 0; i < PyList_Size(items); i++) {
        unsigned long long variant;

        if (!PyArg_ParseTuple(PyList_GetItem(items, i), "s(Kp)", &calls[i].name,
                              &variant, &calls[i].is_made))
            return -1;
        calls[i].variant = variant;
    }
    return 0;
}

/* The set is held for a slice at a time, so that a shutdown can get through.
 * The first slice starts the reconciliation. */
static int run_slice(int set_id, const char *name, rondel_optional_call *calls,
                     size_t count, rondel_reconciliation **reconciliation)
{
    const rondel_set *set = rondel__acquire(set_id);
    rondel_status status = RONDEL_OK;
    PyThreadState *thread;

    if (!set)
        return -1;
    thread = PyEval_SaveThread();
    if (!*reconciliation)
        status = rondel_reconcile_start(set->group, name, calls, count,
                                        reconciliation);
    if (status == RONDEL_OK)
        status = rondel_reconcile_wait(*reconciliation, SLICE_NS);
    rondel_set_release(set);
    PyEval_RestoreThread(thread);
    if (status >= RONDEL_OK)
        return status == RONDEL_OK ? 1 : PyErr_CheckSignals();
    rondel__raise(status, rondel_last_error());
    return -1;
}

static PyObject *needed_and_uncommon(PyObject *items,
                                     const rondel_optional_call *calls)
{
    PyObject *sets = Py_BuildValue("NN", PySet_New(NULL), PySet_New(NULL));

    for (Py_ssize_t i = 0; sets && i < PyList_Size(items); i++) {
        PyObject *name = PyTuple_GetItem(PyList_GetItem(items, i), 0);

        if ((calls[i].is_needed && PySet_Add(PyTuple_GetItem(sets, 0), name)) ||
            (!calls[i].is_common && PySet_Add(PyTuple_GetItem(sets, 1), name)))
            Py_CLEAR(sets);
    }
    return sets;
}

static PyObject *reconcile_items(int set_id, const char *name, PyObject *items)
{
    size_t count = (size_t)PyList_Size(items);
    rondel_optional_call *calls = PyMem_Calloc(count + 1, sizeof *calls);
    rondel_reconciliation *reconciliation = NULL;
    PyObject *sets;
    int done;

    if (!calls)
        return PyErr_NoMemory();
    done = read_calls(items, calls);
    while (done == 0)
        done = run_slice(set_id, name, calls, count, &reconciliation);
    if (!rondel_process_forked())
        rondel_reconcile_free(reconciliation);
    sets = done == 1 ? needed_and_uncommon(items, calls) : NULL;
    PyMem_Free(calls);
    return sets;
}

static PyObject *reconcile(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    PyObject *calls;
    PyObject *items;
    PyObject *sets;
    int set_id;

    if (!PyArg_ParseTuple(args, "isO!", &set_id, &name, &PyDict_Type, &calls) ||
        !(items = PyDict_Items(calls)))
        return NULL;
    sets = reconcile_items(set_id, name, items);
    Py_DECREF(items);
    return sets;
}

int rondel__add_reconcile(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"reconcile", reconcile, METH_VARARGS, NULL}, {0}};

    return PyModule_AddFunctions(module, functions);
}
