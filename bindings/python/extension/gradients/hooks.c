/*
 * The hooks that autograd calls for each gradient. They call their watcher,
 * which backward_hooks.py defines, only for what happens a few times in a pass.
 */
#include "gradients.h"

#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

/* Call a method of the watcher if its attribute names another autograd run. */
static int notice_run(PyObject *watcher, PyObject *attribute, PyObject *method)
{
    PyObject *task = PyObject_CallNoArgs(rondel__torch.current_task);
    int is_known =
        task ? rondel__equals(PyObject_GetAttr(watcher, attribute), task) : -1;

    Py_XDECREF(task);
    if (is_known)
        return is_known < 0 ? -1 : 0;
    return rondel__discard(PyObject_CallMethodObjArgs(watcher, method, NULL));
}

/* A gradient that was never written in place is autograd's own. */
static int may_replace(PyObject *gradient)
{
    long long version = rondel__count_of(GET(gradient, _version));
    int is_view = version > 0 ? rondel__is_view_of_more(gradient) : 0;

    return version < 0 || is_view < 0 ? -1 : !is_view;
}

/* Whether the gradient's bytes are just those that the slot should have. */
static int has_same_bytes(const gradient_slot *slot, PyObject *gradient)
{
    int has = slot->plain_bytes && Py_TYPE(gradient) == Py_TYPE(slot->view);
    long long bytes;

    if (has == 1)
        has = rondel__equals(GET(gradient, layout), slot->form[LAYOUT]);
    if (has == 1)
        has = rondel__equals(GET(gradient, dtype), slot->form[DTYPE]);
    if (has == 1)
        has = rondel__is_true(GET(gradient, is_cpu));
    if (has == 1)
        has = rondel__equals(CALL(gradient, stride, NULL), slot->lease.strides);
    if (has == 1)
        has = rondel__equals(CALL(gradient, is_neg, NULL), Py_False);
    if (has != 1)
        return has;
    bytes = rondel__count_of(GET(gradient, nbytes));
    return bytes < 0 ? -1 : bytes == slot->plain_bytes;
}

/* Non-temporal stores do not read the cache lines that they overwrite. memcpy()
 * would not choose them, because it sees only one gradient of the bucket. */
static void copy_uncached(char *to, const char *from, size_t bytes)
{
    size_t done = 0;

#ifdef __x86_64__
    if ((uintptr_t)to % sizeof(__m128i) == 0) {
#pragma GCC unroll 4
        for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i))
            _mm_stream_si128((void *)(to + done),
                             _mm_loadu_si128((const void *)(from + done)));
        _mm_sfence();
    }
#endif
    memcpy(to + done, from + done, bytes - done);
}

/* These two return 1 if they have copied the gradient into the slot. */
static int copy_bytes(const gradient_slot *slot, PyObject *gradient)
{
    int can = has_same_bytes(slot, gradient);
    void *address;

    if (can != 1)
        return can;
    if (rondel__read_address(gradient, &address) < 0)
        return -1;
    /* PyTorch has tensors of zeros without any memory. */
    if (!address)
        return 0;
    if (slot->plain_bytes >= LARGE_GRADIENT_BYTES)
        copy_uncached(slot->lease.address, address, (size_t)slot->plain_bytes);
    else
        memcpy(slot->lease.address, address, (size_t)slot->plain_bytes);
    return 1;
}

static int copy_values(const gradient_slot *slot, PyObject *parameter,
                       PyObject *gradient)
{
    int can = rondel__slot_fits(slot, gradient);

    if (can == 1)
        can = rondel__slot_has_strides(slot, parameter);
    if (can != 1)
        return can;
    return rondel__discard(CALL(slot->view, copy_, gradient, NULL)) < 0 ? -1
                                                                        : 1;
}

/* Move the gradient into the slot while it is in the cache. Its own memory is
 * then free for the next one, which spares the pass a page fault for each page
 * of the gradients. If that cannot be done, the end of the pass sees to it. */
static int adopt(gradient_slot *slot, PyObject *parameter, PyObject *gradient)
{
    int status = may_replace(gradient);

    if (status == 1)
        status = rondel__lease_reclaim(&slot->lease);
    if (status != 1)
        return status;
    status = copy_bytes(slot, gradient);
    if (status == 0)
        status = copy_values(slot, parameter, gradient);
    return status == 1 ? rondel__lease_lend(&slot->lease, parameter) : status;
}

static int adopt_if_new(gradient_slot *slot, PyObject *parameter)
{
    PyObject *gradient = GET(parameter, grad);
    int status = gradient ? 0 : -1;

    if (gradient && gradient != Py_None && gradient != slot->lease.tensor)
        status = adopt(slot, parameter, gradient);
    Py_XDECREF(gradient);
    return status;
}

static int notice_stream(PyObject *watcher, PyObject *gpu)
{
    PyObject *stream =
        PyObject_CallFunctionObjArgs(rondel__torch.current_stream, gpu, NULL);
    PyObject *streams = stream ? GET(watcher, streams) : NULL;
    int status = streams ? PyDict_Contains(streams, stream) : -1;

    if (status == 0)
        status = rondel__discard(CALL(watcher, _on_stream, gpu, NULL));
    Py_XDECREF(streams);
    Py_XDECREF(stream);
    return status < 0 ? -1 : 0;
}

static int count_down(PyObject *watcher, const gradient_slot *slot,
                      PyObject *index)
{
    int was_missing;

    if (slot->gpu != Py_None && notice_stream(watcher, slot->gpu) < 0)
        return -1;
    was_missing = PySet_Discard(slot->missing, index);
    if (was_missing != 1 || PySet_Size(slot->missing) > 0)
        return was_missing < 0 ? -1 : 0;
    return rondel__discard(CALL(watcher, _on_full, index, NULL));
}

static int pass_to_slot(PyObject *watcher, PyObject *index, PyObject *parameter)
{
    PyObject *slots = GET(watcher, slots);
    gradient_slot *slot = slots ? rondel__find_slot(slots, index) : NULL;
    int status;

    /* The watcher may replace the slot while this calls Python. */
    Py_XINCREF((PyObject *)slot);
    Py_XDECREF(slots);
    if (!slot)
        return PyErr_Occurred() ? -1 : 0;
    if (!slot->adopts)
        status = count_down(watcher, slot, index);
    else
        status = slot->is_tiny ? 0 : adopt_if_new(slot, parameter);
    Py_DECREF((PyObject *)slot);
    return status;
}

static int note_arrival(PyObject *watcher, PyObject *index)
{
    PyObject *arrived = GET(watcher, arrived);
    int status = arrived ? PyDict_SetItem(arrived, index, Py_None) : -1;

    Py_XDECREF(arrived);
    return status;
}

/* The arguments are the watcher, the parameter's index, and the parameter. */
static PyObject *after_gradient(PyObject *Py_UNUSED(module),
                                PyObject *const *args, Py_ssize_t count)
{
    if (count != 3)
        PyErr_BadArgument();
    else if (notice_run(args[0], rondel__names._task,
                        rondel__names._begin_run) == 0 &&
             note_arrival(args[0], args[1]) == 0 &&
             pass_to_slot(args[0], args[1], args[2]) == 0)
        return Py_NewRef(Py_None);
    return NULL;
}

/* The arguments are the watcher and the gradient. */
static PyObject *before_gradient(PyObject *Py_UNUSED(module),
                                 PyObject *const *args, Py_ssize_t count)
{
    if (count != 2)
        PyErr_BadArgument();
    else if (notice_run(args[0], rondel__names._pre_task,
                        rondel__names._before_run) == 0)
        return Py_NewRef(Py_None);
    return NULL;
}

/* A tiny gradient takes less time to copy than to check, and the checks are
 * faster in one loop after the pass than between autograd's nodes. The
 * arguments are the parameters, the slots, and the indices that have arrived.
 */
static PyObject *adopt_tiny(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *parameters;
    PyObject *slots;
    PyObject *arrived;
    PyObject *index;
    Py_ssize_t position = 0;

    if (!PyArg_ParseTuple(args, "O!O!O!", &PyList_Type, &parameters,
                          &PyDict_Type, &slots, &PyDict_Type, &arrived))
        return NULL;
    while (PyDict_Next(arrived, &position, &index, NULL)) {
        gradient_slot *slot = rondel__find_slot(slots, index);
        PyObject *parameter;

        if (!slot && PyErr_Occurred())
            return NULL;
        if (slot && slot->is_tiny &&
            (!(parameter = PyList_GetItem(parameters, slot->index)) ||
             adopt_if_new(slot, parameter) < 0))
            return NULL;
    }
    return Py_NewRef(Py_None);
}

int rondel__add_gradient_hooks(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"after_gradient", (PyCFunction)(void (*)(void))after_gradient,
         METH_FASTCALL, NULL},
        {"before_gradient", (PyCFunction)(void (*)(void))before_gradient,
         METH_FASTCALL, NULL},
        {"adopt_tiny", adopt_tiny, METH_VARARGS, NULL},
        {0}};

    return PyModule_AddFunctions(module, functions);
}
