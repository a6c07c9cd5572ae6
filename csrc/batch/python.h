// Includes Python's and numpy's C APIs, and wraps the calls that can take or release the GIL.
#pragma once

#include <pybind11/pybind11.h>

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL feedline_numpy_api
#ifndef FEEDLINE_DEFINES_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <unistd.h>

namespace feedline {

namespace py = pybind11;

// Containers in a sample or batch may nest this deep. The limit also catches one that holds itself.
constexpr size_t kMaxDepth = 100;

// Runs a C API call that can take the GIL. At interpreter exit, CPython ends a daemon thread that
// asks for the GIL by unwinding its stack, which would run our destructors without the GIL. Such a
// thread sleeps here for good instead.
template <class Call>
auto enter_python(Call call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

// Runs, through enter_python(), a call that returns a new reference. If the call returns null, this
// throws the Python exception that it set.
template <class Call>
py::object checked(Call call) {
  auto* result = reinterpret_cast<PyObject*>(enter_python(call));
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

template <class... Handles>
py::object call(py::handle function, Handles... arguments) {
  return checked(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); });
}

template <class Work>
void without_gil(Work work) {
  struct Released {
    PyThreadState* state = PyEval_SaveThread();
    ~Released() {
      enter_python([&] { PyEval_RestoreThread(state); });
    }
  } released;
  work();
}

inline void run_signal_handlers() {
  if (enter_python(PyErr_CheckSignals) < 0) throw py::error_already_set();
}

inline bool is_list_or_tuple(py::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

inline py::object borrow(py::handle object) { return py::reinterpret_borrow<py::object>(object); }

}  // namespace feedline
