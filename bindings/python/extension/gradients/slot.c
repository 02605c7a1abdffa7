/* _core.Slot, which is one gradient's part of a bucket. */
#include "gradients.h"

static PyTypeObject *slot_type;

gradient_slot *rondel__as_slot(PyObject *object)
{
    if (object && Py_TYPE(object) == slot_type)
        return (gradient_slot *)object;
    if (object)
        PyErr_BadArgument();
    return NULL;
}

gradient_slot *rondel__find_slot(PyObject *slots, PyObject *index)
{
    return rondel__as_slot(PyDict_GetItemWithError(slots, index));
}

static PyObject *form_field(PyObject *tensor, int field)
{
    PyObject *names[FORM_FIELDS] = {[LAYOUT] = rondel__names.layout,
                                    [DTYPE] = rondel__names.dtype,
                                    [DEVICE] = rondel__names.device,
                                    [SHAPE] = rondel__names.shape};

    return PyObject_GetAttr(tensor, names[field]);
}

int rondel__slot_has_form(const gradient_slot *slot, PyObject *tensor)
{
    int is_equal = 1;

    for (int i = 0; is_equal == 1 && i < FORM_FIELDS; i++)
        is_equal = rondel__equals(form_field(tensor, i), slot->form[i]);
    return is_equal;
}

int rondel__slot_fits(const gradient_slot *slot, PyObject *gradient)
{
    return Py_TYPE(gradient) == Py_TYPE(slot->view)
               ? rondel__slot_has_form(slot, gradient)
               : 0;
}

int rondel__slot_has_strides(const gradient_slot *slot, PyObject *parameter)
{
    return rondel__equals(CALL(parameter, stride, NULL),
                          slot->parameter_strides);
}

int rondel__slot_note_sent(gradient_slot *slot, PyObject *gradient)
{
    Py_CLEAR(slot->sent);
    slot->sent = Py_NewRef(gradient);
    slot->sent_version =
        gradient == Py_None ? 0 : rondel__count_of(GET(gradient, _version));
    return slot->sent_version < 0 ? -1 : 0;
}

/* ---- The type ---- */

static int read_view(gradient_slot *slot, PyObject *view, PyObject *parameter)
{
    slot->view = Py_NewRef(view);
    for (int i = 0; i < FORM_FIELDS; i++)
        if (!(slot->form[i] = form_field(view, i)))
            return -1;
    slot->parameter_strides = CALL(parameter, stride, NULL);
    return slot->parameter_strides ? 0 : -1;
}

/* The bytes of a complex tensor may stand for its conjugate. */
static int read_lease(gradient_slot *slot, PyObject *array, bool bypasses_cache)
{
    long long bytes = rondel__count_of(GET(slot->view, nbytes));
    int is_complex =
        bytes < 0 ? -1 : rondel__is_true(CALL(slot->view, is_complex, NULL));

    if (is_complex < 0)
        return -1;
    if (!is_complex && (bytes < LARGE_GRADIENT_BYTES || bypasses_cache))
        slot->plain_bytes = bytes;
    return rondel__lease_init(&slot->lease, array, slot->view);
}

static PyObject *create(PyTypeObject *type, PyObject *args,
                        PyObject *Py_UNUSED(kwargs))
{
    PyObject *missing;
    PyObject *gpu;
    PyObject *view = NULL;
    PyObject *parameter = Py_None;
    PyObject *array = Py_None;
    gradient_slot *slot;
    Py_ssize_t index;
    int adopts = false;
    int is_tiny = false;
    int bypasses_cache = false;

    if (!PyArg_ParseTuple(args, "nO!O|OOOppp", &index, &PySet_Type, &missing,
                          &gpu, &view, &parameter, &array, &adopts, &is_tiny,
                          &bypasses_cache) ||
        !(slot = (gradient_slot *)PyType_GenericAlloc(type, 0)))
        return NULL;
    slot->index = index;
    slot->missing = Py_NewRef(missing);
    slot->gpu = Py_NewRef(gpu);
    slot->adopts = adopts && array != Py_None;
    slot->is_tiny = slot->adopts && is_tiny;
    if (view &&
        (read_view(slot, view, parameter) < 0 ||
         (array != Py_None && read_lease(slot, array, bypasses_cache) < 0)))
        Py_CLEAR(slot);
    return (PyObject *)slot;
}

static void destroy(PyObject *object)
{
    gradient_slot *slot = (gradient_slot *)object;

    Py_XDECREF(slot->sent);
    rondel__lease_destroy(&slot->lease);
    Py_XDECREF(slot->parameter_strides);
    for (int i = 0; i < FORM_FIELDS; i++)
        Py_XDECREF(slot->form[i]);
    Py_XDECREF(slot->view);
    Py_XDECREF(slot->gpu);
    Py_XDECREF(slot->missing);
    PyObject_Free(object);
    Py_DECREF(slot_type);
}

static PyObject *note_sent(PyObject *self, PyObject *gradient)
{
    return rondel__slot_note_sent((gradient_slot *)self, gradient) < 0
               ? NULL
               : Py_NewRef(Py_None);
}

int rondel__add_gradient_slots(PyObject *module)
{
    static PyMethodDef methods[] = {{"note_sent", note_sent, METH_O, NULL},
                                    {0}};
    static PyType_Slot slots[] = {{Py_tp_new, create},
                                  {Py_tp_methods, methods},
                                  {Py_tp_dealloc, destroy},
                                  {0}};
    static PyType_Spec spec = {"rondel._core.Slot", sizeof(gradient_slot),
                               .slots = slots};

    slot_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return slot_type ? PyModule_AddType(module, slot_type) : -1;
}
