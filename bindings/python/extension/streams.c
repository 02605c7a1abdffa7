/*
 * Orders the streams of those who wait for a call on device memory. The
 * framework's part is a Streams object: see rondel/_adapter.py.
 */
#include "call.h"

static int read_flags(const python_call *call, rondel_options *options)
{
    PyObject *ordered = PyObject_GetAttrString(call->adapter, "ordered");

    if (ordered == Py_True)
        options->flags |= RONDEL_ORDERED;
    options->flags |= RONDEL_OUTPUTS_READY | RONDEL_EXIT_ON_LATE_ERROR;
    return rondel__discard(ordered);
}

static int read_gpu(python_call *call)
{
    PyObject *gpu = PyObject_GetAttrString(call->streams, "gpu");
    int is_read = gpu && PyArg_Parse(gpu, "i", &call->gpu);

    Py_XDECREF(gpu);
    return is_read ? 0 : -1;
}

int rondel__streams_open(python_call *call, rondel_options *options)
{
    const python_call *head = call->plan ? call->parts[0] : call;
    const tensor_view *first = &head->operands[0].input;

    call->streams =
        PyObject_CallMethod(call->adapter, "streams", "ON", first->owner,
                            PyLong_FromVoidPtr(first->stream));
    if (!call->streams || (call->traits & ALLOCATES && read_gpu(call) < 0))
        return -1;
    return read_flags(call, options);
}

int rondel__streams_order(python_call *call)
{
    PyObject *number = PyObject_CallMethod(call->streams, "begin_wait", NULL);
    void *stream = number ? PyLong_AsVoidPtr(number) : NULL;
    PyThreadState *thread;
    rondel_status status;

    Py_XDECREF(number);
    if (PyErr_Occurred())
        return -1;
    thread = PyEval_SaveThread();
    status = rondel_wait_stream(call->request, stream);
    /* Nobody may look at the request again, and it can still fail. */
    if (status == RONDEL_OK)
        rondel_log_failure(call->request);
    PyEval_RestoreThread(thread);
    if (status != RONDEL_OK) {
        rondel__raise(status, rondel_last_error());
        return -1;
    }
    call->waiter = stream;
    return 0;
}

static int append_tensors(PyObject *list, const python_call *call)
{
    for (size_t i = 0; i < call->count; i++) {
        const call_operand *operand = &call->operands[i];
        PyObject *used[] = {operand->tensor,       operand->input.owner,
                            operand->output.owner, operand->spare.owner,
                            operand->out,          operand->residual.owner};

        for (size_t j = 0; j < sizeof used / sizeof used[0]; j++)
            if (used[j] && PyList_Append(list, used[j]) < 0)
                return -1;
    }
    return 0;
}

static PyObject *tensors_in_use(const python_call *call)
{
    PyObject *list = PyList_New(0);

    if (list && append_tensors(list, call) < 0)
        Py_CLEAR(list);
    for (size_t i = 0; list && i < call->part_count; i++)
        if (append_tensors(list, call->parts[i]) < 0)
            Py_CLEAR(list);
    return list;
}

int rondel__streams_release(python_call *call)
{
    PyObject *tensors = tensors_in_use(call);

    if (!tensors || rondel__discard(PyObject_CallMethod(
                        call->streams, "release", "NO", tensors,
                        call->has_copied ? Py_True : Py_False)) < 0)
        return -1;
    for (size_t i = 0; i < call->count; i++)
        rondel__operand_clear(call, &call->operands[i]);
    call->is_released = true;
    return 0;
}

int rondel__streams_share(const python_call *call, PyObject *result)
{
    return rondel__discard(PyObject_CallMethod(
        call->streams, "share", "(O)", call->has_out ? Py_None : result));
}

int rondel__streams_are_done(const python_call *call)
{
    PyObject *done = PyObject_CallMethod(call->streams, "is_done", NULL);
    int is_done = done ? PyObject_IsTrue(done) : -1;

    Py_XDECREF(done);
    return is_done;
}
