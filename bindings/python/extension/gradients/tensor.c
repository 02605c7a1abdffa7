/* Reads PyTorch's tensors through their Python attributes. */
#include "gradients.h"

struct gradient_names rondel__names;
struct torch_functions rondel__torch;

int rondel__is_true(PyObject *value)
{
    int is_true = value ? PyObject_IsTrue(value) : -1;

    Py_XDECREF(value);
    return is_true;
}

int rondel__equals(PyObject *value, PyObject *expected)
{
    int equals = value ? PyObject_RichCompareBool(value, expected, Py_EQ) : -1;

    Py_XDECREF(value);
    return equals;
}

long long rondel__count_of(PyObject *value)
{
    long long count = value ? PyLong_AsLongLong(value) : -1;

    Py_XDECREF(value);
    return count;
}

int rondel__read_address(PyObject *tensor, void **address)
{
    PyObject *number = CALL(tensor, data_ptr, NULL);

    *address = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return !*address && PyErr_Occurred() ? -1 : 0;
}

int rondel__is_view_of_more(PyObject *gradient)
{
    int is_sparse =
        gradient == Py_None ? 1 : rondel__is_true(GET(gradient, is_sparse));
    PyObject *storage;
    long long whole;
    long long own;

    if (is_sparse)
        return is_sparse < 0 ? -1 : 0;
    if (!(storage = CALL(gradient, untyped_storage, NULL)))
        return -1;
    whole = rondel__count_of(CALL(storage, nbytes, NULL));
    Py_DECREF(storage);
    own = whole < 0 ? -1 : rondel__count_of(GET(gradient, nbytes));
    return own < 0 ? -1 : whole > own;
}

static PyObject *is_view_of_more(PyObject *Py_UNUSED(module),
                                 PyObject *gradient)
{
    int answer = rondel__is_view_of_more(gradient);

    return answer < 0 ? NULL : PyBool_FromLong(answer);
}

/* ---- Stamps ---- */

/* A tensor is known by a serial number: ids are reused, a reference would hold
 * memory, and a weak one keeps PyTorch from swapping tensors. */
static long long serial_of(PyObject *tensor, bool renews)
{
    static uint32_t last_serial;
    PyObject *attributes = PyObject_GenericGetDict(tensor, NULL);
    PyObject *name = rondel__names._rondel_serial;
    PyObject *serial = NULL;

    if (!attributes)
        return -1;
    if (!renews)
        serial = Py_XNewRef(PyDict_GetItemWithError(attributes, name));
    if (!serial && !PyErr_Occurred()) {
        serial = PyLong_FromUnsignedLong(++last_serial);
        if (serial && PyDict_SetItem(attributes, name, serial) < 0)
            Py_CLEAR(serial);
    }
    Py_DECREF(attributes);
    return rondel__count_of(serial);
}

int rondel__renew_serial(PyObject *tensor)
{
    return serial_of(tensor, true) < 0 ? -1 : 0;
}

/* A stamp has a tensor's serial number above the 32 bits of its version. */
static PyObject *stamp_of(PyObject *Py_UNUSED(module), PyObject *gradient)
{
    long long serial;
    long long version;

    if (gradient == Py_None)
        return Py_NewRef(Py_None);
    serial = serial_of(gradient, false);
    version = serial < 0 ? -1 : rondel__count_of(GET(gradient, _version));
    if (version < 0)
        return NULL;
    return PyLong_FromUnsignedLongLong((uint64_t)serial << 32 |
                                       (uint32_t)version);
}

static PyObject *stamps_of(PyObject *module, PyObject *parameters)
{
    Py_ssize_t count = PyList_Size(parameters);
    PyObject *stamps = count < 0 ? NULL : PyList_New(count);

    for (Py_ssize_t i = 0; stamps && i < count; i++) {
        PyObject *parameter = PyList_GetItem(parameters, i);
        PyObject *gradient = parameter ? GET(parameter, grad) : NULL;
        PyObject *stamp = gradient ? stamp_of(module, gradient) : NULL;

        Py_XDECREF(gradient);
        if (!stamp || PyList_SetItem(stamps, i, stamp) < 0)
            Py_CLEAR(stamps);
    }
    return stamps;
}

/* ---- Setting up ---- */

static PyObject *bind_torch(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct torch_functions given;

    if (!PyArg_ParseTuple(args, "OOOOO", &given.current_task,
                          &given.current_stream, &given.from_numpy,
                          &given.empty_like, &given.count_storage_uses))
        return NULL;
    Py_INCREF(args); /* The functions are kept for good. */
    rondel__torch = given;
    return Py_NewRef(Py_None);
}

int rondel__add_gradient_tensors(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"bind_torch", bind_torch, METH_VARARGS, NULL},
        {"is_view_of_more", is_view_of_more, METH_O, NULL},
        {"stamp_of", stamp_of, METH_O, NULL},
        {"stamps_of", stamps_of, METH_O, NULL},
        {0}};
    static const struct {
        PyObject **object;
        const char *text;
    } names[] = {
#define GRADIENT_NAME_ENTRY(name) {&rondel__names.name, #name},
        GRADIENT_NAMES(GRADIENT_NAME_ENTRY)};

    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (!(*names[i].object = PyUnicode_InternFromString(names[i].text)))
            return -1;
    return PyModule_AddFunctions(module, functions);
}
