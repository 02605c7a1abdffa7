/* rondel.Handle, which holds an asynchronous call and then its result. */
#include "call.h"

#include <math.h>
#include <sched.h>

typedef struct handle {
    PyObject base;
    python_call *call; /* kept for as long as a thread may still use it */
    PyObject *result;  /* once the call has succeeded */
    int waiters;
    bool
        making_result; /* a thread is making the result, and may lose the GIL */
    bool raised;       /* the user has had the call's error */
} handle;

static PyTypeObject *handle_type;

PyObject *rondel__handle_of(python_call *call)
{
    handle *self = (handle *)PyType_GenericAlloc(handle_type, 0);

    if (self)
        self->call = call;
    else
        rondel__call_drop(call);
    return (PyObject *)self;
}

/* Only one thread makes the result, so that outputs are written just once.
 * Return 1 if this thread has made it, and 0 if it was there already. */
static int make_result(handle *self)
{
    while (self->making_result) {
        PyThreadState *thread = PyEval_SaveThread();

        sched_yield();
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() < 0)
            return -1;
    }
    if (self->result)
        return 0;
    self->making_result = true;
    self->result = rondel__call_result(self->call);
    self->making_result = false;
    return self->result ? 1 : -1;
}

static void drop_call(handle *self)
{
    python_call *call = self->call;

    self->call = NULL;
    if (call)
        rondel__call_drop(call);
}

/* A device call stays, since each later wait has a stream to order after it. */
static void leave(handle *self)
{
    if (--self->waiters == 0 && self->result && !self->call->streams)
        drop_call(self);
}

/* Return what a wait gives, once the call has completed or is queued. */
static PyObject *outcome(handle *self)
{
    python_call *call = self->call;
    int made;

    if (call->status < RONDEL_OK) {
        self->raised = true;
        return rondel__call_result(call);
    }
    made = make_result(self);
    if (made == 0 && call->streams &&
        (rondel__streams_order(call) < 0 ||
         rondel__streams_share(call, self->result) < 0))
        return NULL;
    return made < 0 ? NULL : Py_NewRef(self->result);
}

/* Return 1 if the call has completed, and its result is in place. */
static int is_done(handle *self)
{
    python_call *call = self->call;
    int done = rondel__call_test(call);

    if (done != 1 || call->status != RONDEL_OK)
        return done;
    if (make_result(self) < 0)
        return -1;
    return call->streams && call->has_copied ? rondel__streams_are_done(call)
                                             : 1;
}

static int is_queued(handle *self)
{
    return rondel__call_wait(self->call, 0);
}

static int read_timeout(PyObject *timeout, uint64_t *timeout_ns)
{
    double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);

    if (seconds >= 0) {
        *timeout_ns = seconds < 1e10 ? (uint64_t)(seconds * 1e9) : UINT64_MAX;
        return 0;
    }
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError,
                     "the timeout is %R, but must be None, or 0 or more",
                     timeout);
    return -1;
}

static PyObject *handle_wait(PyObject *object, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"timeout", NULL};
    handle *self = (handle *)object;
    PyObject *timeout = Py_None;
    PyObject *result = NULL;
    uint64_t timeout_ns;
    int done;

    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O:wait", keywords,
                                     &timeout) ||
        read_timeout(timeout, &timeout_ns) < 0)
        return NULL;
    if (!self->call)
        return Py_NewRef(self->result);
    self->waiters++;
    done = rondel__call_wait(self->call, timeout_ns);
    if (done == 1)
        result = outcome(self);
    leave(self);
    if (done == 0)
        PyErr_Format(PyExc_TimeoutError, "the call is still pending after %R s",
                     timeout);
    return result;
}

static PyObject *ask(handle *self, int (*question)(handle *))
{
    int answer = 1;

    if (self->call) {
        self->waiters++;
        answer = question(self);
        leave(self);
    }
    return answer < 0 ? NULL : PyBool_FromLong(answer);
}

static PyObject *handle_done(PyObject *object, PyObject *Py_UNUSED(unused))
{
    return ask((handle *)object, is_done);
}

static PyObject *handle_queued(PyObject *object, PyObject *Py_UNUSED(unused))
{
    return ask((handle *)object, is_queued);
}

/* This skips the call's tensors, which the collector must never clear. */
static int traverse(PyObject *object, visitproc visit, void *arg)
{
    Py_VISIT(((handle *)object)->result);
    Py_VISIT(handle_type);
    return 0;
}

static int clear(PyObject *object)
{
    handle *self = (handle *)object;
    PyObject *result = self->result;

    self->result = result ? Py_NewRef(Py_None) : NULL;
    Py_XDECREF(result);
    return 0;
}

static PyObject *forget_result(PyObject *object, PyObject *Py_UNUSED(unused))
{
    handle *self = (handle *)object;

    clear(object);
    if (self->call)
        self->call->has_copied = false;
    return Py_NewRef(Py_None);
}

static void destroy(PyObject *object)
{
    handle *self = (handle *)object;

    PyObject_GC_UnTrack(object);
    if (self->call && !self->raised && !rondel_process_forked())
        rondel_log_failure(self->call->request);
    drop_call(self);
    Py_XDECREF(self->result);
    PyObject_GC_Del(object);
    Py_DECREF(handle_type);
}

static PyMethodDef methods[] = {
    {"wait", (PyCFunction)(void (*)(void))handle_wait,
     METH_VARARGS | METH_KEYWORDS,
     "wait($self, /, timeout=None)\n--\n\n"
     "Give the result, or raise the call's error. After `timeout` seconds,\n"
     "raise TimeoutError; the call goes on. On CUDA tensors, wait only until\n"
     "the call is queued, and order the current stream after it."},
    {"done", handle_done, METH_NOARGS,
     "done($self, /)\n--\n\nWhether the call has completed, well or badly."},
    {"queued", handle_queued, METH_NOARGS,
     "queued($self, /)\n--\n\nWhether wait() would return or raise at once."},
    {"_forget_result", forget_result, METH_NOARGS,
     "_forget_result($self, /)\n--\n\n"
     "Stop keeping the result alive, and leave its copies out of done().\n"
     "Later waits give None, or a late error."},
    {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL},
    {0}};

int rondel__add_handles(PyObject *module)
{
    static PyType_Slot slots[] = {
        {Py_tp_doc, "An asynchronous call. Dropping it does not cancel it."},
        {Py_tp_methods, methods},
        {Py_tp_traverse, traverse},
        {Py_tp_clear, clear},
        {Py_tp_dealloc, destroy},
        {0}};
    static PyType_Spec spec = {"rondel.Handle", sizeof(handle),
                               .flags = Py_TPFLAGS_HAVE_GC |
                                        Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};

    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return handle_type ? PyModule_AddType(module, handle_type) : -1;
}
