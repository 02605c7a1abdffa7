/* Waits for a submitted call, builds its result, and frees it. */
#include "call.h"

#include <stdatomic.h>

/* These dropped calls have completed. A thread with the GIL will free them. */
static _Atomic(python_call *) orphans;

static rondel_status wait_without_gil(rondel_request *request, bool or_queued,
                                      uint64_t timeout_ns)
{
    PyThreadState *thread = PyEval_SaveThread();
    rondel_status status = or_queued ? rondel_wait_queued(request, timeout_ns)
                                     : rondel_wait_for(request, timeout_ns);

    PyEval_RestoreThread(thread);
    return status;
}

static int wait_in_slices(python_call *call, bool or_queued,
                          uint64_t timeout_ns)
{
    do {
        uint64_t slice_ns = timeout_ns < SLICE_NS ? timeout_ns : SLICE_NS;
        rondel_status status;

        if (rondel_process_forked()) {
            rondel__acquire(RONDEL_GLOBAL_SET); /* This sets the exception. */
            return -1;
        }
        status = wait_without_gil(call->request, or_queued, slice_ns);
        if (status != RONDEL_PENDING) {
            /* A request that is queued may still be pending. */
            if (status != RONDEL_OK || !or_queued)
                call->status = status;
            return 1;
        }
        if (PyErr_CheckSignals() < 0)
            return -1;
        timeout_ns -= slice_ns;
    } while (timeout_ns > 0);
    return 0;
}

int rondel__call_wait(python_call *call, uint64_t timeout_ns)
{
    return wait_in_slices(call, call->streams != NULL, timeout_ns);
}

int rondel__call_test(python_call *call)
{
    return wait_in_slices(call, false, 0);
}

/* ---- Results ---- */

static PyObject *raise_failure(const python_call *call)
{
    for (size_t i = 0; i < call->count; i++)
        if (call->operands[i].wrong_size &&
            rondel__operand_wrong_size(&call->operands[i]) < 0)
            return NULL;
    return rondel__raise(call->status, rondel_request_error(call->request));
}

static PyObject *list_of_results(python_call *call)
{
    PyObject *list = PyList_New((Py_ssize_t)call->count);

    for (size_t i = 0; list && i < call->count; i++) {
        PyObject *result = rondel__operand_result(call, &call->operands[i]);

        if (!result || PyList_SetItem(list, (Py_ssize_t)i, result) < 0)
            Py_CLEAR(list);
    }
    return list;
}

/* Pair the result with the splits received. This steals the reference. */
static PyObject *with_splits(const python_call *call, PyObject *result)
{
    const int64_t *received = call->splits + call->set_size;
    PyObject *splits = rondel__tuple_of(received, call->set_size);
    PyObject *counts =
        splits ? PyObject_CallMethod(call->adapter, "counts", "(O)", splits)
               : NULL;
    PyObject *pair = counts ? PyTuple_Pack(2, result, counts) : NULL;

    Py_XDECREF(counts);
    Py_XDECREF(splits);
    Py_DECREF(result);
    return pair;
}

static PyObject *copy_back_parts(python_call *call)
{
    for (size_t i = 0; call->has_results && i < call->part_count; i++) {
        PyObject *result =
            rondel__operand_result(call->parts[i], call->parts[i]->operands);

        if (!result)
            return NULL;
        Py_DECREF(result);
        call->has_copied |= call->parts[i]->has_copied;
    }
    return Py_NewRef(Py_None);
}

static PyObject *build_result(python_call *call)
{
    PyObject *result;

    if (call->plan)
        return copy_back_parts(call);

    if (call->grouped)
        return list_of_results(call);
    result = call->count ? rondel__operand_result(call, &call->operands[0])
                         : Py_NewRef(Py_None);
    if (result && call->traits & GIVES_RANK) {
        Py_DECREF(result);
        return PySequence_GetItem(call->ranks, call->rank);
    }
    return result && call->splits ? with_splits(call, result) : result;
}

PyObject *rondel__call_result(python_call *call)
{
    PyObject *result;

    if (call->status < RONDEL_OK)
        return raise_failure(call);
    if (!call->streams)
        return build_result(call);
    result = rondel__streams_order(call) == 0 ? build_result(call) : NULL;
    if (result && rondel__streams_release(call) < 0)
        Py_CLEAR(result);
    return result;
}

/* ---- The end ---- */

static void destroy(python_call *call)
{
    rondel_release(call->request);
    for (size_t i = 0; i < call->count; i++)
        rondel__operand_clear(call, &call->operands[i]);
    Py_XDECREF(call->plan);
    Py_XDECREF(call->ranks);
    Py_XDECREF(call->norm);
    Py_XDECREF(call->streams);
    Py_DECREF(call->adapter);
    if (call->splits)
        PyMem_Free(call->splits);
    PyMem_Free(call);
}

/* This runs on the engine's thread, without the GIL. */
static void push_orphan(rondel_request *request, rondel_status status,
                        void *arg)
{
    python_call *call = arg;

    (void)request;
    (void)status;
    call->next_orphan = atomic_load(&orphans);
    while (!atomic_compare_exchange_weak(&orphans, &call->next_orphan, call))
        continue;
}

/* Whether the engine may still use the call or its tensors. */
static bool is_borrowed(const python_call *call)
{
    if (!call->request || call->status != RONDEL_PENDING)
        return false;
    return !call->is_released || call->traits & GIVES_RANK;
}

void rondel__call_drop(python_call *call)
{
    if (!call)
        return;
    /* A forked child must not touch a lock that another thread had. */
    if (rondel_process_forked())
        call->request = NULL;
    /* An engine that takes no callback has stopped, and has no calls left. */
    if (!is_borrowed(call) ||
        rondel_on_done(call->request, push_orphan, call) != RONDEL_OK)
        destroy(call);
}

void rondel__free_orphans(void)
{
    python_call *call;

    if (!atomic_load_explicit(&orphans, memory_order_relaxed) ||
        rondel_process_forked())
        return;
    call = atomic_exchange(&orphans, NULL);
    while (call) {
        python_call *next = call->next_orphan;

        destroy(call);
        call = next;
    }
}
