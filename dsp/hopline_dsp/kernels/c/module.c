// The Python module. A stage is prepared once, as a capsule, and then stepped without the GIL.
#include "descriptions.h"
#include "processor.h"

#define WITHOUT_GIL_OR_DENORMALS(statement)   \
    do {                                      \
        Py_BEGIN_ALLOW_THREADS                \
        uint64_t mode = float_mode();         \
        set_float_mode(mode | NO_DENORMALS);  \
        statement;                            \
        set_float_mode(mode);                 \
        Py_END_ALLOW_THREADS                  \
    } while (0)

typedef struct {
    const Path *path;
    Borrowed borrowed;
    int state_size;
    union {
        Denoiser denoiser;
        Leveller leveller;
    } stage;
} Prepared;

static void discard(PyObject *capsule) {
    Prepared *p = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    give_back(&p->borrowed);
    PyMem_Free(p);
}

static const Path *path_named(const char *name) {
    const Path *paths[MOST_PATHS], *path = NULL;
    for (int i = usable_paths(paths); i--;)
        if (!strcmp(paths[i]->name, name)) path = paths[i];
    require(path, name, "is not a path that this processor can run");
    return path;
}

// From (path, description) to (capsule, floats of state in a row). `read` fills in the stage and gives that size.
static PyObject *prepare(PyObject *args, const char *kind, int (*read)(Reader *, void *)) {
    const char *name;
    PyObject *values;
    if (!PyArg_ParseTuple(args, "sO!", &name, &PyDict_Type, &values)) return NULL;
    const Path *path = path_named(name);
    if (!path) return NULL;

    Prepared *p = PyMem_Calloc(1, sizeof *p);
    if (!p) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(p, kind, discard);
    if (!capsule) return PyMem_Free(p), NULL;
    p->path = path;
    p->state_size = read(&(Reader){values, &p->borrowed}, &p->stage);
    PyObject *result = PyErr_Occurred() ? NULL : Py_BuildValue("Oi", capsule, p->state_size);
    Py_DECREF(capsule);
    return result;
}

static PyObject *prepare_denoiser(PyObject *module, PyObject *args) { return prepare(args, "denoiser", read_denoiser); }

static PyObject *prepare_leveller(PyObject *module, PyObject *args) { return prepare(args, "leveller", read_leveller); }

static PyObject *denoise(PyObject *module, PyObject *args) {
    PyObject *capsule, *arrays[4];
    int waiting;
    if (!PyArg_ParseTuple(args, "OOOOOi", &capsule, &arrays[0], &arrays[1], &arrays[2], &arrays[3], &waiting))
        return NULL;
    const Prepared *p = PyCapsule_GetPointer(capsule, "denoiser");
    if (!p) return NULL;
    const Denoiser *d = &p->stage.denoiser;
    Borrowed b;
    b.count = 0;
    Py_ssize_t shape[] = {ANY, d->channels, ANY}, hop = d->transform.hop;
    Rows input = borrow_rows(&b, arrays[0], "input", false, 3, shape);
    require(waiting >= 0 && waiting < 2 * hop, "waiting", "must be less than a frame");
    Py_ssize_t rows = shape[0], frames = frames_in(d, waiting + shape[2]);
    Rows state = borrow_rows(&b, arrays[1], "state", true, 2, (Py_ssize_t[]){rows, p->state_size});
    Rows output = borrow_rows(&b, arrays[2], "output", true, 3, (Py_ssize_t[]){rows, d->channels, frames * hop});
    Rows chances = borrow_rows(&b, arrays[3], "chances", true, 3, (Py_ssize_t[]){rows, CHANCES, frames});
    if (!PyErr_Occurred()) {
        bool done;
        WITHOUT_GIL_OR_DENORMALS(done = p->path->denoise(d, rows, shape[2], waiting, input, state, output, chances));
        if (!done) PyErr_NoMemory();
    }
    give_back(&b);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *level(PyObject *module, PyObject *args) {
    PyObject *capsule, *arrays[5];
    int phase;
    if (!PyArg_ParseTuple(args, "OOOOiOO", &capsule, &arrays[0], &arrays[1], &arrays[2], &phase, &arrays[3], &arrays[4]))
        return NULL;
    const Prepared *p = PyCapsule_GetPointer(capsule, "leveller");
    if (!p) return NULL;
    Borrowed b;
    b.count = 0;
    Py_ssize_t shape[] = {ANY, 1, ANY};
    Rows input = borrow_rows(&b, arrays[0], "input", false, 3, shape);
    Rows state = borrow_rows(&b, arrays[1], "state", true, 2, (Py_ssize_t[]){shape[0], p->state_size});
    Rows output = borrow_rows(&b, arrays[2], "output", true, 3, shape);
    const Leveller *l = &p->stage.leveller;
    require(phase >= 0 && phase < l->hop, "phase", "must lie within a hop");
    Py_ssize_t rows = shape[0], hops = (phase + shape[2]) / l->hop;
    Rows near = borrow_side_input(&b, arrays[3], "near", rows, hops);
    Rows far = borrow_side_input(&b, arrays[4], "far", rows, hops);
    if (!PyErr_Occurred())
        WITHOUT_GIL_OR_DENORMALS(p->path->level(l, rows, shape[2], phase, input, state, output, near, far));
    give_back(&b);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *elu(PyObject *module, PyObject *args) {
    const char *name;
    PyObject *arrays[2];
    if (!PyArg_ParseTuple(args, "sOO", &name, &arrays[0], &arrays[1])) return NULL;
    const Path *path = path_named(name);
    Borrowed b;
    b.count = 0;
    Py_ssize_t shape[] = {1, ANY};
    Rows input = borrow_rows(&b, arrays[0], "input", false, 2, shape);
    Rows output = borrow_rows(&b, arrays[1], "output", true, 2, shape);
    if (!PyErr_Occurred()) WITHOUT_GIL_OR_DENORMALS(path->elu(shape[1], input.data, output.data));
    give_back(&b);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *project(PyObject *module, PyObject *args) {
    const char *name;
    PyObject *arrays[3];
    if (!PyArg_ParseTuple(args, "sOOO", &name, &arrays[0], &arrays[1], &arrays[2])) return NULL;
    const Path *path = path_named(name);
    Borrowed b;
    b.count = 0;
    Py_ssize_t taken[] = {ANY, ANY};
    Rows lines = borrow_rows(&b, arrays[0], "lines", false, 2, taken);
    Py_ssize_t weights[] = {ANY, taken[1]};
    Rows weight = borrow_rows(&b, arrays[1], "weight", false, 2, weights);
    Rows result = borrow_rows(&b, arrays[2], "result", true, 2, (Py_ssize_t[]){taken[0], weights[0]});
    if (require(taken[1] < INT_MAX / 2, "lines", "are too long"))
        WITHOUT_GIL_OR_DENORMALS(path->project(taken[0], taken[1], weights[0], lines, weight, result));
    give_back(&b);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *paths(PyObject *module, PyObject *unused) {
    const Path *usable[MOST_PATHS];
    PyObject *found = PyDict_New();
    for (int i = 0, count = usable_paths(usable); found && i < count; i++) {
        PyObject *lanes = PyLong_FromLong(usable[i]->lanes);
        if (!lanes || PyDict_SetItemString(found, usable[i]->name, lanes)) Py_CLEAR(found);
        Py_XDECREF(lanes);
    }
    return found;
}

static PyObject *source_digest(PyObject *module, PyObject *unused) { return PyLong_FromUnsignedLong(SOURCE_DIGEST); }

static PyMethodDef methods[] = {
    {"paths", paths, METH_NOARGS, "The paths that this processor can run, fastest first, with the floats in a vector."},
    {"source_digest", source_digest, METH_NOARGS, "A checksum of the source that this was built from."},
    {"prepare_denoiser", prepare_denoiser, METH_VARARGS, "prepare_denoiser(path, description) -> (denoiser, state size)"},
    {"denoise", denoise, METH_VARARGS, "denoise(denoiser, input, state, output, chances, waiting)"},
    {"prepare_leveller", prepare_leveller, METH_VARARGS, "prepare_leveller(path, description) -> (leveller, state size)"},
    {"level", level, METH_VARARGS, "level(leveller, input, state, output, phase, near, far)"},
    {"elu", elu, METH_VARARGS, "elu(path, input, output)"},
    {"project", project, METH_VARARGS, "project(path, lines, weight, result)"},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

__attribute__((visibility("default"))) PyObject *PyInit__native(void) { return PyModule_Create(&definition); }
