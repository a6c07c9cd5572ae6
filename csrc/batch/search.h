// Finds the objects of some types that a set of roots refers to, however deeply.
//
// The search follows the references that the garbage collector sees, and changes no reference count
// on the way. So it makes a forked worker copy no pages, and takes nanoseconds for each record of a
// dataset.
#pragma once

#include <unordered_set>
#include <vector>

#include "batch/arrays.h"

namespace feedline {

// One search for instances of the `wanted` types. It can be continued from further roots, and looks
// at each object only once.
class Search {
 public:
  Search(py::tuple wanted, bool through_modules)
      : wanted_(std::move(wanted)), through_modules_(through_modules) {}

  // Returns (wanted objects, functions, classes and modules) that no earlier call has met. Unless
  // the search goes through modules, it enters neither those nor a function's globals: the caller
  // follows the names that are used.
  py::tuple visit(const py::list& roots) {
    found_ = py::list();
    code_ = py::list();
    for (py::handle root : roots) meet(root.ptr());
    while (!put_off_.empty()) {
      PyObject* object = put_off_.back();
      put_off_.pop_back();
      enter(object);
    }
    return py::make_tuple(found_, code_);
  }

  // Keeps the search from entering `object`.
  void avoid(py::handle object) { seen_.insert(object.ptr()); }

 private:
  // Objects that lie deeper than this are put off until the recursion has unwound, so that a long
  // chain cannot overflow the stack.
  static constexpr int kMostRecursion = 64;

  static bool is_instance(PyObject* object, const py::tuple& types) {
    for (py::handle type : types) {
      // isinstance() would run Python code, and wake lazy proxies.
      if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(type.ptr()))) return true;
    }
    return false;
  }

  void meet(PyObject* object) {
    if (!object || PyUnicode_CheckExact(object) || PyLong_CheckExact(object) ||
        PyFloat_CheckExact(object)) {
      return;
    }
    if (PyArray_CheckExact(object) && PyArray_TYPE(as_array(object)) != NPY_OBJECT) return;
    if (!through_modules_ && PyFrame_Check(object)) return;
    // An object with one reference can be reached in one way only, so it need not be remembered.
    if (Py_REFCNT(object) > 1 && !seen_.insert(object).second) return;
    bool plain =
        PyDict_CheckExact(object) || PyList_CheckExact(object) || PyTuple_CheckExact(object);
    if (!plain && is_instance(object, wanted_)) return report(found_, object);
    if (depth_ == kMostRecursion) return put_off_.push_back(object);
    ++depth_;
    enter(object);
    --depth_;
  }

  void enter(PyObject* object) {
    if (PyList_CheckExact(object)) return enter_records(object);
    if (PyFunction_Check(object) && !through_modules_) return enter_function(object);
    bool is_code = PyModule_Check(object) || PyType_Check(object);
    if (is_code && !through_modules_) return report(code_, object);
    if (PyArray_Check(object)) enter_array(as_array(object));
    if (!PyObject_IS_GC(object) || !Py_TYPE(object)->tp_traverse) return;
    auto meet_part = [](PyObject* part, void* search) {
      return static_cast<Search*>(search)->meet(part), 0;
    };
    Py_TYPE(object)->tp_traverse(object, meet_part, this);
#if PY_VERSION_HEX >= 0x030D0000
    if (PyDict_CheckExact(object)) enter_values_of_owner(object);
#endif
  }

  // From Python 3.13, the values of `vars(x)` may lie in x, and the collector then sees them only
  // there. Other dicts are left to the collector, whose order stored states rely on.
  void enter_values_of_owner(PyObject* dict) {
    // If x has the only reference, the search has come through x and has met the values.
    if (Py_REFCNT(dict) == 1 || !reinterpret_cast<PyDictObject*>(dict)->ma_values) return;
    auto stop = [](PyObject*, void*) { return 1; };
    if (PyDict_Type.tp_traverse(dict, stop, nullptr)) return;
    PyObject* value;
    for (Py_ssize_t next = 0; PyDict_Next(dict, &next, nullptr, &value);) meet(value);
  }

  // A value of `vars(x)` can be met twice though it has one reference, so results are remembered.
  void report(py::list& results, PyObject* object) {
    seen_.insert(object);
    results.append(object);
  }

  // Enters a list, and skips the tuples and dicts that the collector does not track, since those
  // hold only plain values.
  void enter_records(PyObject* list) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) {
      PyObject* item = PyList_GET_ITEM(list, i);
      bool record = item && (PyTuple_CheckExact(item) || PyDict_CheckExact(item));
      if (!record || PyObject_GC_IsTracked(item)) meet(item);
    }
  }

  void enter_function(PyObject* object) {
    report(code_, object);
    auto* function = reinterpret_cast<PyFunctionObject*>(object);
    for (PyObject* part : {function->func_closure, function->func_defaults,
                           function->func_kwdefaults, function->func_dict}) {
      meet(part);
    }
  }

  void enter_array(PyArrayObject* array) {
    if (PyArray_TYPE(array) != NPY_OBJECT) return;
    if (!PyArray_ISONESEGMENT(array)) return meet(PyArray_BASE(array));
    auto** items = static_cast<PyObject**>(PyArray_DATA(array));
    for (npy_intp i = 0, size = PyArray_SIZE(array); i < size; ++i) meet(items[i]);
  }

  py::tuple wanted_;
  bool through_modules_;
  std::unordered_set<PyObject*> seen_;
  std::vector<PyObject*> put_off_;
  py::list found_, code_;
  int depth_ = 0;
};

}  // namespace feedline
