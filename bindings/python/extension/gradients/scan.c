/* Describes a rank's gradients in flags, of which the ranks take the maximum.
 */
#include "gradients.h"

#include <string.h>

/* Each of these is a row, with a byte for each parameter. */
enum { FORM, CHANGE, MISFIT, FLAG_ROWS };

/* A form is 0 without a gradient, 1 more than its sparse dimensions, or this.
 */
enum { DENSE = 255 };

/* A change is 0, or the gradient has ARRIVED from a backward pass, or it is
 * STALE: what this rank has sent is no longer the gradient. */
enum { ARRIVED = 1, STALE = 2 };

typedef struct scan {
    PyObject *slots;
    PyObject *arrived;
    PyObject *parameter;
    PyObject *gradient;
    gradient_slot *slot; /* may be NULL */
    int flags[FLAG_ROWS];
} scan;

static int form_of(PyObject *gradient)
{
    int is_sparse = rondel__is_true(GET(gradient, is_sparse));
    long long dims;

    if (is_sparse != 1)
        return is_sparse < 0 ? -1 : DENSE;
    dims = rondel__count_of(CALL(gradient, sparse_dim, NULL));
    return dims < 0 ? -1 : (int)dims + 1;
}

static int is_misfit(const scan *self)
{
    int fits = self->flags[FORM] == DENSE
                   ? rondel__slot_fits(self->slot, self->gradient)
                   : rondel__slot_has_form(self->slot, self->parameter);

    if (fits == 1)
        fits = rondel__slot_has_strides(self->slot, self->parameter);
    return fits < 0 ? -1 : !fits;
}

static int change_of(const scan *self, PyObject *index)
{
    const gradient_slot *slot = self->slot;
    long long version = 0;

    if (!slot || !slot->sent)
        return PyDict_Contains(self->arrived, index);
    if (self->gradient != Py_None)
        version = rondel__count_of(GET(self->gradient, _version));
    if (version < 0)
        return -1;
    return self->gradient == slot->sent && version == slot->sent_version
               ? ARRIVED
               : STALE;
}

static int read_flags(scan *self, PyObject *index)
{
    gradient_slot *slot = self->slot = rondel__find_slot(self->slots, index);
    int *flags = self->flags;

    if ((!slot && PyErr_Occurred()) ||
        (flags[CHANGE] = change_of(self, index)) < 0)
        return -1;
    if (slot && slot->adopts) {
        int is_resident = rondel__lease_backs(&slot->lease, self->gradient);

        slot->is_resident = is_resident == 1;
        flags[FORM] = DENSE;
        if (is_resident)
            return is_resident < 0 ? -1 : 0;
    }
    flags[FORM] = self->gradient == Py_None ? 0 : form_of(self->gradient);
    if (flags[FORM] >= 0 && slot && slot->view)
        flags[MISFIT] = is_misfit(self);
    return flags[FORM] < 0 || flags[MISFIT] < 0 ? -1 : 0;
}

static int scan_one(scan *self, PyObject *parameters, Py_ssize_t i)
{
    PyObject *index = PyLong_FromSsize_t(i);
    int status;

    memset(self->flags, 0, sizeof self->flags);
    self->parameter = index ? PyList_GetItem(parameters, i) : NULL;
    self->gradient = self->parameter ? GET(self->parameter, grad) : NULL;
    status = self->gradient ? read_flags(self, index) : -1;
    Py_XDECREF(self->gradient);
    Py_XDECREF(index);
    return status;
}

static PyObject *scan_gradients(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *parameters;
    PyObject *rows;
    Py_ssize_t count;
    scan self;

    if (!PyArg_ParseTuple(args, "O!O!O!", &PyList_Type, &parameters,
                          &PyDict_Type, &self.slots, &PyDict_Type,
                          &self.arrived))
        return NULL;
    count = PyList_Size(parameters);
    rows = PyByteArray_FromStringAndSize(NULL, FLAG_ROWS * count);
    for (Py_ssize_t i = 0; rows && i < count; i++) {
        if (scan_one(&self, parameters, i) < 0)
            Py_CLEAR(rows);
        for (int row = 0; rows && row < FLAG_ROWS; row++)
            PyByteArray_AsString(rows)[row * count + i] = (char)self.flags[row];
    }
    return rows;
}

int rondel__add_gradient_scan(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"scan_gradients", scan_gradients, METH_VARARGS, NULL}, {0}};

    if (PyModule_AddIntMacro(module, DENSE) < 0 ||
        PyModule_AddIntMacro(module, STALE) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
