/* _core.Plan, which holds an engine's plan and the tensors of its calls. */
#include "call.h"

typedef struct plan {
    PyObject base;
    rondel_plan *plan;
    PyObject *first; /* the arguments of the first call */
    uint64_t set_serial;
    bool has_copies; /* The adapter has put a copy in place of some tensor. */
    size_t count;
    python_call **calls;
} plan;

static PyTypeObject *plan_type;

/* ---- Making it ---- */

static rondel_plan_kind kind_of(call_kind kind)
{
    static const rondel_plan_kind kinds[CALL_KIND_COUNT] = {
        [CALL_ALLREDUCE] = RONDEL_PLAN_ALLREDUCE,
        [CALL_REDUCE] = RONDEL_PLAN_REDUCE,
        [CALL_REDUCE_SCATTER] = RONDEL_PLAN_REDUCE_SCATTER,
        [CALL_BROADCAST] = RONDEL_PLAN_BROADCAST,
        [CALL_ALLGATHER] = RONDEL_PLAN_ALLGATHER,
        [CALL_GATHER] = RONDEL_PLAN_GATHER,
        [CALL_SCATTER] = RONDEL_PLAN_SCATTER,
        [CALL_ALLTOALL] = RONDEL_PLAN_ALLTOALL};

    return kinds[kind];
}

static bool has_copies(const python_call *call)
{
    const call_operand *operand = call->operands;

    return call->count > 0 &&
           (operand->input.owner != operand->tensor ||
            (call->traits & WRITES && operand->output.owner != operand->out));
}

static int describe(plan *self, PyObject *calls, planned_call *planned,
                    rondel_plan_call *list)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(calls); i++) {
        python_call *call =
            rondel__call_describe(PyTuple_GetItem(calls, i), &planned[i]);

        if (!call)
            return -1;
        self->calls[self->count++] = call;
        self->has_copies |= has_copies(call);
        list[i] = (rondel_plan_call){
            sizeof *list,  kind_of(call->kind), &planned[i].tensor, call->count,
            planned[i].op, planned[i].root,     &planned[i].options};
    }
    return 0;
}

/* Return the set that has the plan's id, which the caller must release. */
static const rondel_set *acquire(const plan *self, call_arguments *identity)
{
    identity->given[ARG_NAME] = PyTuple_GetItem(self->first, ARG_NAME);
    identity->given[ARG_PROCESS_SET] =
        PyTuple_GetItem(self->first, ARG_PROCESS_SET);
    if (rondel__read_identity(identity, CALL_ALLREDUCE) == 0)
        return identity->set;
    rondel_set_release(identity->set);
    return NULL;
}

static int create(plan *self, const rondel_plan_call *list)
{
    call_arguments identity = {0};
    const rondel_set *set = acquire(self, &identity);
    rondel_status status;

    if (!set)
        return -1;
    status = rondel_plan_create(set->group, identity.name, list, self->count,
                                &self->plan);
    self->set_serial = set->serial;
    if (status != RONDEL_OK)
        rondel__raise(status, rondel_last_error());
    rondel_set_release(set);
    return self->plan ? 0 : -1;
}

static PyObject *make_plan(PyObject *Py_UNUSED(module), PyObject *calls)
{
    PyObject *first = PyTuple_GetItem(calls, 0);
    plan *self = first ? (plan *)PyType_GenericAlloc(plan_type, 0) : NULL;
    rondel_plan_call *list;
    planned_call *planned;

    if (!self)
        return NULL;
    self->first = Py_NewRef(first);
    self->calls = PyMem_New(python_call *, PyTuple_Size(calls));
    planned = PyMem_New(planned_call, PyTuple_Size(calls));
    list = PyMem_New(rondel_plan_call, PyTuple_Size(calls));
    if (!self->calls || !planned || !list)
        PyErr_NoMemory();
    else if (describe(self, calls, planned, list) == 0)
        create(self, list);
    PyMem_Free(list);
    PyMem_Free(planned);
    if (!self->plan)
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* A start holds its plan unseen by the collector, which therefore clears no
 * tensor that is in flight. */
static int traverse(PyObject *object, visitproc visit, void *arg)
{
    const plan *self = (plan *)object;

    for (size_t i = 0; i < self->count; i++) {
        const call_operand *operand = self->calls[i]->operands;

        if (self->calls[i]->count == 0)
            continue;
        Py_VISIT(operand->tensor);
        Py_VISIT(operand->out);
        Py_VISIT(operand->input.owner);
        Py_VISIT(operand->output.owner);
        Py_VISIT(operand->residual.owner);
    }
    Py_VISIT(self->first);
    Py_VISIT(plan_type);
    return 0;
}

static void destroy(PyObject *object)
{
    plan *self = (plan *)object;

    PyObject_GC_UnTrack(object);
    rondel_plan_free(self->plan);
    for (size_t i = 0; i < self->count; i++)
        rondel__call_drop(self->calls[i]);
    PyMem_Free(self->calls);
    Py_DECREF(self->first);
    PyObject_GC_Del(object);
    Py_DECREF(plan_type);
}

/* ---- Starting it ---- */

static python_call *create_start(plan *self)
{
    const python_call *first = self->calls[0];
    python_call *call = PyMem_Calloc(1, sizeof *call);
    rondel_options unused = RONDEL_OPTIONS_INIT;

    if (!call)
        return (python_call *)PyErr_NoMemory();
    call->adapter = Py_NewRef(first->adapter);
    call->status = RONDEL_PENDING;
    call->plan = Py_NewRef(&self->base);
    call->parts = self->calls;
    call->part_count = self->count;
    call->has_results = self->has_copies;
    if (!first->streams || rondel__streams_open(call, &unused) == 0)
        return call;
    rondel__call_drop(call);
    return NULL;
}

static int submit(const plan *self, python_call *call)
{
    call_arguments identity = {0};
    const rondel_set *set = acquire(self, &identity);
    rondel_status status = RONDEL_ERR_STATE;

    if (!set)
        return -1;
    if (set->serial != self->set_serial)
        rondel__raise(status, "the plan's process set has been removed");
    else if ((status = rondel_plan_start(self->plan, &call->request)) !=
             RONDEL_OK)
        rondel__raise(status, rondel_last_error());
    rondel_set_release(set);
    return status == RONDEL_OK ? 0 : -1;
}

static python_call *start(plan *self)
{
    python_call *call;

    rondel__free_orphans();
    call = create_start(self);
    if (!call || submit(self, call) == 0)
        return call;
    rondel__call_drop(call);
    return NULL;
}

static PyObject *plan_start(PyObject *object, PyObject *Py_UNUSED(unused))
{
    python_call *call = start((plan *)object);

    return call ? rondel__handle_of(call) : NULL;
}

static PyObject *plan_run(PyObject *object, PyObject *Py_UNUSED(unused))
{
    python_call *call = start((plan *)object);

    return call ? rondel__call_finish(call) : NULL;
}

static PyObject *plan_is_reusable(PyObject *object, PyObject *Py_UNUSED(unused))
{
    const plan *self = (plan *)object;
    call_arguments identity = {0};
    const rondel_set *set = acquire(self, &identity);
    bool is_same = set && set->serial == self->set_serial;

    rondel_set_release(set);
    return set ? PyBool_FromLong(is_same && !self->has_copies) : NULL;
}

int rondel__add_plans(PyObject *module)
{
    static PyMethodDef functions[] = {{"make_plan", make_plan, METH_O, NULL},
                                      {0}};
    static PyMethodDef methods[] = {
        {"start", plan_start, METH_NOARGS, NULL},
        {"run", plan_run, METH_NOARGS, NULL},
        {"is_reusable", plan_is_reusable, METH_NOARGS, NULL},
        {0}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods},
                                  {Py_tp_traverse, traverse},
                                  {Py_tp_dealloc, destroy},
                                  {0}};
    static PyType_Spec spec = {"rondel._core.Plan", sizeof(plan),
                               .flags = Py_TPFLAGS_HAVE_GC |
                                        Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};

    plan_type = (PyTypeObject *)PyType_FromSpec(&spec);
    if (!plan_type || PyModule_AddType(module, plan_type) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
