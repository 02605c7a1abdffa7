/*
 * Goes over the slots of a bucket, before and after its reduction. Copies are
 * only listed here, since PyTorch makes a list of them in a few kernels.
 */
#include "gradients.h"

typedef struct visit {
    gradient_slot *slot;
    PyObject *parameter;
    bool is_wanted; /* the gradient takes part in the reduction */
    bool is_early;  /* that is not known yet, so all are wanted */
    PyObject *first, *second, *third; /* the lists that are returned */
} visit;

typedef int (*visitor)(const visit *at);

static int visit_all(visit *at, PyObject *slots, PyObject *parameters,
                     const Py_buffer *wanted, visitor function)
{
    for (Py_ssize_t i = 0; i < PyList_Size(slots); i++) {
        if (!(at->slot = rondel__as_slot(PyList_GetItem(slots, i))) ||
            !(at->parameter = PyList_GetItem(parameters, at->slot->index)))
            return -1;
        at->is_early = !wanted->buf;
        at->is_wanted =
            at->is_early || (at->slot->index < wanted->len &&
                             ((const char *)wanted->buf)[at->slot->index]);
        if (function(at) < 0)
            return -1;
    }
    return 0;
}

/* The arguments are the slots, all parameters, and None or a byte for each. */
static PyObject *lists_from(PyObject *args, visitor function)
{
    PyObject *slots;
    PyObject *parameters;
    PyObject *lists;
    Py_buffer wanted;
    visit at;

    if (!PyArg_ParseTuple(args, "O!O!z*", &PyList_Type, &slots, &PyList_Type,
                          &parameters, &wanted))
        return NULL;
    lists = Py_BuildValue("([][][])");
    if (lists) {
        at.first = PyTuple_GetItem(lists, 0);
        at.second = PyTuple_GetItem(lists, 1);
        at.third = PyTuple_GetItem(lists, 2);
        if (visit_all(&at, slots, parameters, &wanted, function) < 0)
            Py_CLEAR(lists);
    }
    PyBuffer_Release(&wanted);
    return lists;
}

static int list_copy(const visit *at, PyObject *target, PyObject *source)
{
    return PyList_Append(at->first, target) < 0
               ? -1
               : PyList_Append(at->second, source);
}

static bool is_in_place(const visit *at)
{
    return at->is_wanted && at->slot->is_resident;
}

/* ---- Filling ---- */

static int list_if_held(const visit *at)
{
    int status = is_in_place(at) ? 1 : rondel__lease_reclaim(&at->slot->lease);
    PyObject *index;

    if (status)
        return status < 0 ? -1 : 0;
    index = PyLong_FromSsize_t(at->slot->index);
    status = index ? PyList_Append(at->first, index) : -1;
    Py_XDECREF(index);
    return status;
}

static PyObject *dense_form(PyObject *gradient)
{
    int is_sparse = rondel__is_true(GET(gradient, is_sparse));

    if (is_sparse < 0)
        return NULL;
    return is_sparse ? CALL(gradient, to_dense, NULL) : Py_NewRef(gradient);
}

/* An early call may leave out what does not fit, as the scan will find that,
 * and the call is then discarded. */
static int list_gradient(const visit *at, PyObject *gradient)
{
    PyObject *dense = dense_form(gradient);
    int status = dense ? rondel__slot_fits(at->slot, dense) : -1;

    if (status == 1) {
        status = list_copy(at, at->slot->view, dense);
    } else if (status == 0 && at->is_early) {
        status = PyList_Append(at->third, at->slot->view);
    } else if (status == 0) {
        PyErr_SetString(PyExc_RuntimeError,
                        "a gradient has changed its form during its reduction");
        status = -1;
    }
    Py_XDECREF(dense);
    return status;
}

static int list_input(const visit *at)
{
    PyObject *gradient;
    int status;

    if (is_in_place(at))
        return 0;
    gradient = at->is_wanted ? GET(at->parameter, grad) : Py_NewRef(Py_None);
    if (!gradient)
        return -1;
    status = at->is_early ? rondel__slot_note_sent(at->slot, gradient) : 0;
    if (status == 0)
        status = gradient == Py_None ? PyList_Append(at->third, at->slot->view)
                                     : list_gradient(at, gradient);
    Py_DECREF(gradient);
    return status;
}

/* ---- Storing ---- */

/* Give the parameter a new gradient, in the form of its old one if it can. */
static PyObject *new_gradient(PyObject *parameter, PyObject *old)
{
    int lacks_form = old == Py_None ? 1 : rondel__is_true(GET(old, is_sparse));
    PyObject *gradient =
        lacks_form < 0
            ? NULL
            : PyObject_CallFunctionObjArgs(rondel__torch.empty_like,
                                           lacks_form ? parameter : old, NULL);

    if (gradient &&
        PyObject_SetAttr(parameter, rondel__names.grad, gradient) < 0)
        Py_CLEAR(gradient);
    return gradient;
}

static int replace_gradient(const visit *at, PyObject *old)
{
    int is_view = rondel__is_view_of_more(old);
    PyObject *target;
    int status;

    if (is_view)
        return is_view < 0 ? -1 : list_copy(at, old, at->slot->view);
    if (at->slot->lease.array)
        return rondel__lease_lend(&at->slot->lease, at->parameter);
    target = new_gradient(at->parameter, old);
    status = target ? list_copy(at, target, at->slot->view) : -1;
    Py_XDECREF(target);
    return status;
}

static int list_output(const visit *at)
{
    PyObject *old;
    int status;

    Py_CLEAR(at->slot->sent); /* The old gradient is freed as this goes. */
    if (!at->is_wanted || is_in_place(at))
        return 0;
    old = GET(at->parameter, grad);
    status = old ? replace_gradient(at, old) : -1;
    Py_XDECREF(old);
    return status;
}

/* ---- The functions ---- */

static PyObject *find_held(PyObject *Py_UNUSED(module), PyObject *args)
{
    return lists_from(args, list_if_held);
}

static PyObject *list_inputs(PyObject *Py_UNUSED(module), PyObject *args)
{
    return lists_from(args, list_input);
}

static PyObject *list_outputs(PyObject *Py_UNUSED(module), PyObject *args)
{
    return lists_from(args, list_output);
}

static PyObject *clear_slots(PyObject *Py_UNUSED(module), PyObject *slots)
{
    for (Py_ssize_t i = 0; i < PyList_Size(slots); i++) {
        gradient_slot *slot = rondel__as_slot(PyList_GetItem(slots, i));

        if (!slot)
            return NULL;
        Py_CLEAR(slot->sent);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

int rondel__add_gradient_buckets(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"find_held", find_held, METH_VARARGS, NULL},
        {"list_inputs", list_inputs, METH_VARARGS, NULL},
        {"list_outputs", list_outputs, METH_VARARGS, NULL},
        {"clear_slots", clear_slots, METH_O, NULL},
        {0}};

    return PyModule_AddFunctions(module, functions);
}
