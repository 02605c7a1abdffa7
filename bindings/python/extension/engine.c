/* Describes and stops the engine, and controls process sets and the timeline.
 * Functions that wait release the GIL but cannot be interrupted, so Python
 * calls them through rondel._lifecycle.interrupts. */
#include "extension.h"

#include "bindings/common/steps.h"

int *rondel__ranks_of(PyObject *tuple, int *count)
{
    int *ranks;

    *count = (int)PyTuple_Size(tuple);
    ranks = PyMem_New(int, (size_t)*count + 1);
    if (!ranks) {
        PyErr_NoMemory();
        return NULL;
    }
    for (int i = 0; i < *count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "i", &ranks[i])) {
            PyMem_Free(ranks);
            return NULL;
        }
    }
    return ranks;
}

/* ---- Placement ---- */

static PyObject *placement(PyObject *Py_UNUSED(module),
                           PyObject *Py_UNUSED(unused))
{
    const rondel_set *world = rondel__acquire(RONDEL_GLOBAL_SET);
    PyObject *hosts = world ? PyList_New(world->size) : NULL;
    PyObject *result;

    for (int rank = 0; hosts && rank < world->size; rank++) {
        PyObject *host = PyLong_FromLong(rondel_host_of(world->group, rank));

        if (!host || PyList_SetItem(hosts, rank, host) < 0)
            Py_CLEAR(hosts);
    }
    result = hosts ? Py_BuildValue("iNs", world->rank, hosts,
                                   rondel_describe(world->engine))
                   : NULL;
    rondel_set_release(world);
    return result;
}

/* This releases the GIL, since starting CUDA's driver takes a while. */
static PyObject *suggest_gpu(PyObject *Py_UNUSED(module),
                             PyObject *Py_UNUSED(unused))
{
    const rondel_set *world = rondel__acquire(RONDEL_GLOBAL_SET);
    PyThreadState *thread;
    rondel_status status;
    PyObject *result;
    int ordinal;

    if (!world)
        return NULL;
    thread = PyEval_SaveThread();
    status = rondel_suggest_gpu(world->engine, &ordinal);
    PyEval_RestoreThread(thread);
    result = status == RONDEL_OK ? PyLong_FromLong(ordinal)
                                 : rondel__raise(status, rondel_last_error());
    rondel_set_release(world);
    return result;
}

static PyObject *gpu_path(PyObject *Py_UNUSED(module), PyObject *args)
{
    int id = RONDEL_GLOBAL_SET;
    const rondel_set *set =
        PyArg_ParseTuple(args, "|i", &id) ? rondel__acquire(id) : NULL;
    PyObject *result =
        set ? Py_BuildValue("z", rondel_gpu_path(set->group)) : NULL;

    rondel_set_release(set);
    return result;
}

/* ---- Ending, and the timeline ---- */

typedef rondel_status (*engine_call)(rondel_engine *engine, const char *text);

static PyObject *without_gil(engine_call call, PyObject *bytes)
{
    const char *text = bytes ? PyBytes_AsString(bytes) : "";
    const rondel_set *world = text ? rondel__acquire(RONDEL_GLOBAL_SET) : NULL;
    PyThreadState *thread;
    rondel_status status;

    if (!world)
        return NULL;
    thread = PyEval_SaveThread();
    status = call(world->engine, text);
    rondel_set_release(world);
    PyEval_RestoreThread(thread);
    return rondel__none_or_raise(status);
}

static rondel_status stop_engine(rondel_engine *engine, const char *unused)
{
    (void)unused;
    return rondel_stop(engine);
}

static rondel_status stop_timeline(rondel_engine *engine, const char *unused)
{
    (void)unused;
    return rondel_timeline_stop(engine);
}

static PyObject *stop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return without_gil(stop_engine, NULL);
}

static PyObject *abort_engine(PyObject *Py_UNUSED(module), PyObject *reason)
{
    return without_gil(rondel_abort, reason);
}

/* Return False, and do nothing, if closing would wait for this very thread. */
static PyObject *close_process(PyObject *Py_UNUSED(module),
                               PyObject *Py_UNUSED(unused))
{
    PyThreadState *thread;
    rondel_status status;

    if (rondel__inside_call())
        return Py_NewRef(Py_False);
    thread = PyEval_SaveThread();
    status = rondel_process_close();
    PyEval_RestoreThread(thread);
    if (status != RONDEL_OK)
        return rondel__raise(status, rondel_last_error());
    rondel__free_orphans();
    return Py_NewRef(Py_True);
}

static PyObject *timeline_start(PyObject *Py_UNUSED(module), PyObject *path)
{
    return without_gil(rondel_timeline_start, path);
}

static PyObject *timeline_stop(PyObject *Py_UNUSED(module),
                               PyObject *Py_UNUSED(unused))
{
    return without_gil(stop_timeline, NULL);
}

static PyObject *clock_ns(PyObject *Py_UNUSED(module),
                          PyObject *Py_UNUSED(unused))
{
    return PyLong_FromUnsignedLongLong(rondel_clock_ns());
}

/* Without an engine, this does nothing. */
static PyObject *timeline_span(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long begin_ns;
    const rondel_set *world;
    const char *name;
    const char *why;

    if (!PyArg_ParseTuple(args, "sK", &name, &begin_ns))
        return NULL;
    world = rondel_set_acquire(RONDEL_GLOBAL_SET, &why);
    if (world)
        rondel_timeline_span(world->engine, name, begin_ns);
    rondel_set_release(world);
    return Py_NewRef(Py_None);
}

static PyObject *pass_number(void (*call)(uint64_t), PyObject *number)
{
    uint64_t value = PyLong_AsUnsignedLongLongMask(number);

    if (PyErr_Occurred())
        return NULL;
    call(value);
    return Py_NewRef(Py_None);
}

static PyObject *steps_mark(PyObject *Py_UNUSED(module), PyObject *step)
{
    return pass_number(rondel_steps_mark, step);
}

static PyObject *steps_report(PyObject *Py_UNUSED(module), PyObject *source)
{
    return pass_number(rondel_steps_report, source);
}

/* ---- Elastic jobs ---- */

typedef unsigned long long wide; /* the type of the format "K" */

static PyObject *generation(PyObject *Py_UNUSED(module),
                            PyObject *Py_UNUSED(unused))
{
    const rondel_set *world = rondel__acquire(RONDEL_GLOBAL_SET);
    rondel_generation now = {.size = sizeof now};

    if (!world)
        return NULL;
    rondel_generation_read(world->engine, &now);
    rondel_set_release(world);
    return Py_BuildValue("KN", (wide)now.number,
                         PyBool_FromLong(now.has_failed));
}

/* With None it only checks for a change. */
static PyObject *commit(PyObject *Py_UNUSED(module), PyObject *on_disk)
{
    const rondel_set *world = rondel__acquire(RONDEL_GLOBAL_SET);
    PyThreadState *thread;
    rondel_status status;
    int is_changing;

    if (!world)
        return NULL;
    thread = PyEval_SaveThread();
    status =
        on_disk == Py_None
            ? rondel_check_change(world->engine, &is_changing)
            : rondel_commit(world->engine, on_disk == Py_True, &is_changing);
    rondel_set_release(world);
    PyEval_RestoreThread(thread);
    return status == RONDEL_OK ? PyBool_FromLong(is_changing)
                               : rondel__raise(status, rondel_last_error());
}

/* ---- Counters and flight records ---- */

static PyObject *lateness_of_all(const rondel_set *world)
{
    PyObject *list = PyList_New(world->size);

    for (int rank = 0; list && rank < world->size; rank++) {
        rondel_lateness late = {.size = sizeof late};
        PyObject *item;

        rondel_lateness_read(world->engine, rank, &late);
        item = Py_BuildValue("KKK", (wide)late.calls, (wide)late.total_ns,
                             (wide)late.worst_ns);
        if (!item || PyList_SetItem(list, rank, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *counters(PyObject *Py_UNUSED(module),
                          PyObject *Py_UNUSED(unused))
{
    const rondel_set *world = rondel__acquire(RONDEL_GLOBAL_SET);
    rondel_counters sums = {.size = sizeof sums};
    PyObject *lateness;

    if (!world)
        return NULL;
    rondel_counters_read(world->engine, &sums);
    lateness = lateness_of_all(world);
    rondel_set_release(world);
    return Py_BuildValue("KKKKKNK", (wide)sums.calls, (wide)sums.failed_calls,
                         (wide)sums.batches, (wide)sums.bytes,
                         (wide)sums.blocked_ns, lateness,
                         (wide)sums.zero_copy_bytes);
}

static PyObject *dump(PyObject *Py_UNUSED(module), PyObject *path)
{
    return without_gil(rondel_dump, path);
}

static PyObject *find_missing(const rondel_set *set, int *members)
{
    PyThreadState *thread = PyEval_SaveThread();
    int count;
    rondel_status status = rondel_find_missing(set->group, members, &count);
    PyObject *list;

    PyEval_RestoreThread(thread);
    if (status != RONDEL_OK)
        return rondel__raise(status, rondel_last_error());
    list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *rank =
            PyLong_FromLong(rondel_world_rank(set->group, members[i]));

        if (!rank || PyList_SetItem(list, i, rank) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *missing_ranks(PyObject *Py_UNUSED(module), PyObject *args)
{
    int id;
    const rondel_set *set =
        PyArg_ParseTuple(args, "i", &id) ? rondel__acquire(id) : NULL;
    int *members;
    PyObject *result;

    if (!set)
        return NULL;
    members = PyMem_New(int, (size_t)set->size);
    result = members ? find_missing(set, members) : PyErr_NoMemory();
    PyMem_Free(members);
    rondel_set_release(set);
    return result;
}

/* ---- Process sets ---- */

static PyObject *create_set(const rondel_set *world, int id, const int *ranks,
                            int count)
{
    const rondel_set wanted = {.size = count, .ranks = ranks};
    rondel_status status = RONDEL_OK;
    rondel_group *group = NULL;

    if (rondel_set_member(&wanted, world->rank) >= 0) {
        PyThreadState *thread = PyEval_SaveThread();

        status =
            rondel_group_create(world->engine, ranks, (size_t)count, &group);
        PyEval_RestoreThread(thread);
    }
    if (status != RONDEL_OK)
        return rondel__none_or_raise(status);
    if (rondel_set_add(id, ranks, count, group) == RONDEL_OK)
        return Py_NewRef(Py_None);
    rondel_group_free(group);
    return PyErr_NoMemory();
}

static PyObject *add_set(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rondel_set *world;
    PyObject *result;
    PyObject *tuple;
    int *ranks;
    int count;
    int id;

    if (!PyArg_ParseTuple(args, "iO!", &id, &PyTuple_Type, &tuple))
        return NULL;
    ranks = rondel__ranks_of(tuple, &count);
    world = ranks ? rondel__acquire(RONDEL_GLOBAL_SET) : NULL;
    result = world ? create_set(world, id, ranks, count) : NULL;
    rondel_set_release(world);
    PyMem_Free(ranks);
    return result;
}

static PyObject *remove_set(PyObject *Py_UNUSED(module), PyObject *args)
{
    int id;

    if (!PyArg_ParseTuple(args, "i", &id))
        return NULL;
    rondel_set_remove(id);
    return Py_NewRef(Py_None);
}

int rondel__add_engine(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"placement", placement, METH_NOARGS, NULL},
        {"suggest_gpu", suggest_gpu, METH_NOARGS, NULL},
        {"gpu_path", gpu_path, METH_VARARGS, NULL},
        {"stop", stop, METH_NOARGS, NULL},
        {"abort", abort_engine, METH_O, NULL},
        {"close", close_process, METH_NOARGS, NULL},
        {"timeline_start", timeline_start, METH_O, NULL},
        {"timeline_stop", timeline_stop, METH_NOARGS, NULL},
        {"timeline_span", timeline_span, METH_VARARGS, NULL},
        {"steps_mark", steps_mark, METH_O, NULL},
        {"steps_report", steps_report, METH_O, NULL},
        {"clock_ns", clock_ns, METH_NOARGS, NULL},
        {"generation", generation, METH_NOARGS, NULL},
        {"commit", commit, METH_O, NULL},
        {"counters", counters, METH_NOARGS, NULL},
        {"dump", dump, METH_O, NULL},
        {"missing_ranks", missing_ranks, METH_VARARGS, NULL},
        {"add_set", add_set, METH_VARARGS, NULL},
        {"remove_set", remove_set, METH_VARARGS, NULL},
        {0}};

    return PyModule_AddFunctions(module, functions);
}
