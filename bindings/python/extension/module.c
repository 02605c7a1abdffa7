/* The entry point of the module rondel._core. */
#include "extension.h"
#include "gradients/gradients.h"

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static int (*const parts[])(PyObject *) = {
        rondel__add_basics,         rondel__add_arguments,
        rondel__add_blocks,         rondel__add_calls,
        rondel__add_dlpack,         rondel__add_engine,
        rondel__add_exits,          rondel__add_handles,
        rondel__add_plans,          rondel__add_reconcile,
        rondel__add_start,          rondel__add_tensors,
        rondel__add_windows,        rondel__add_gradient_buckets,
        rondel__add_gradient_hooks, rondel__add_gradient_scan,
        rondel__add_gradient_slots, rondel__add_gradient_tensors};
    /* Like the engine, the module is one for the process. */
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                     .m_name = "rondel._core", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);

    for (size_t i = 0; module && i < sizeof parts / sizeof *parts; i++)
        if (parts[i](module) < 0)
            Py_CLEAR(module);
    return module;
}
