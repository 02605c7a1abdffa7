/* Lends a slot's memory to a gradient. */
#include "gradients.h"

int rondel__lease_init(memory_lease *lease, PyObject *array, PyObject *view)
{
    lease->array = Py_NewRef(array);
    if (!(lease->dtype = GET(view, dtype)) ||
        !(lease->bytes = GET(view, nbytes)) ||
        !(lease->strides = CALL(view, stride, NULL)))
        return -1;
    return rondel__read_address(view, &lease->address);
}

static void drop_tensor(memory_lease *lease)
{
    Py_CLEAR(lease->tensor);
    Py_CLEAR(lease->storage);
    Py_CLEAR(lease->storage_id);
}

void rondel__lease_destroy(memory_lease *lease)
{
    drop_tensor(lease);
    Py_XDECREF(lease->bytes);
    Py_XDECREF(lease->strides);
    Py_XDECREF(lease->dtype);
    Py_XDECREF(lease->array);
}

/* The user may have given the tensor other memory, by way of `.data`. And a
 * gradient with a graph must stay as it is, beside the reduced one. */
int rondel__lease_backs(const memory_lease *lease, PyObject *gradient)
{
    void *address;

    if (gradient != lease->tensor)
        return 0;
    if (rondel__read_address(gradient, &address) < 0)
        return -1;
    return address == lease->address
               ? rondel__equals(GET(gradient, requires_grad), Py_False)
               : 0;
}

/* ---- Reclaiming ---- */

static long long count_storage_uses(const memory_lease *lease)
{
    return rondel__count_of(PyObject_CallFunctionObjArgs(
        rondel__torch.count_storage_uses, lease->storage_id, NULL));
}

/* Python and PyTorch each count references to a tensor, and to its storage. */
static int is_unshared(const memory_lease *lease)
{
    long long uses;

    if (!lease->storage_id || Py_REFCNT(lease->tensor) > 1 ||
        Py_REFCNT(lease->storage) != lease->storage_references)
        return 0;
    uses = rondel__count_of(CALL(lease->tensor, _use_count, NULL));
    if (uses != 1)
        return uses < 0 ? -1 : 0;
    uses = count_storage_uses(lease);
    return uses < 0 ? -1 : uses == lease->storage_uses;
}

/* The user may have changed the tensor's form in place. */
static int is_reusable(const memory_lease *lease)
{
    int is = is_unshared(lease);

    if (is == 1)
        is = rondel__lease_backs(lease, lease->tensor);
    if (is == 1)
        is = rondel__equals(CALL(lease->tensor, stride, NULL), lease->strides);
    if (is == 1)
        is = rondel__equals(GET(lease->tensor, nbytes), lease->bytes);
    if (is == 1)
        is = rondel__equals(GET(lease->tensor, dtype), lease->dtype);
    return is;
}

int rondel__lease_reclaim(memory_lease *lease)
{
    int reuses = lease->tensor ? is_reusable(lease) : 0;

    if (reuses)
        return reuses;
    drop_tensor(lease);
    return !lease->array || Py_REFCNT(lease->array) == 1;
}

/* ---- Lending ---- */

static PyObject *new_tensor(const memory_lease *lease)
{
    PyObject *tensor = PyObject_CallFunctionObjArgs(rondel__torch.from_numpy,
                                                    lease->array, NULL);
    int is_typed =
        tensor ? rondel__equals(GET(tensor, dtype), lease->dtype) : -1;
    PyObject *typed;

    if (is_typed == 1)
        return tensor;
    typed = is_typed == 0 ? CALL(tensor, view, lease->dtype, NULL) : NULL;
    Py_XDECREF(tensor);
    return typed;
}

static int note_storage(memory_lease *lease)
{
    if (rondel__torch.count_storage_uses == Py_None)
        return 0;
    if (!(lease->storage = CALL(lease->tensor, untyped_storage, NULL)) ||
        !(lease->storage_id = GET(lease->storage, _cdata)))
        return -1;
    lease->storage_references = Py_REFCNT(lease->storage);
    lease->storage_uses = count_storage_uses(lease);
    return lease->storage_uses < 0 ? -1 : 0;
}

int rondel__lease_lend(memory_lease *lease, PyObject *parameter)
{
    if (!lease->tensor &&
        (!(lease->tensor = new_tensor(lease)) || note_storage(lease) < 0))
        return -1;
    if (rondel__renew_serial(lease->tensor) < 0)
        return -1;
    return PyObject_SetAttr(parameter, rondel__names.grad, lease->tensor);
}
