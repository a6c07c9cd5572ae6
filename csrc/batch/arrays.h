// Helpers that inspect, view and copy numpy arrays.
#pragma once

#include "arena/copy.h"
#include "batch/python.h"

namespace feedline {

inline PyArrayObject* as_array(py::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

inline PyArray_Descr* as_dtype(py::handle object) {
  return reinterpret_cast<PyArray_Descr*>(object.ptr());
}

// Whether copying the bytes copies the values: no Python objects, no variable-width strings.
inline bool is_flat(PyArray_Descr* dtype) {
  return dtype->type_num < NPY_NTYPES_LEGACY && !PyDataType_REFCHK(dtype);
}

// Returns the dtype in native byte order.
inline py::object native(PyArray_Descr* dtype) {
  if (PyArray_ISNBO(dtype->byteorder)) return borrow(reinterpret_cast<PyObject*>(dtype));
  return checked([&] { return PyArray_DescrNewByteorder(dtype, NPY_NATIVE); });
}

// Returns a writable, C-contiguous array over `data`, which the array does not own.
inline py::object view_of(char* data, PyArray_Descr* dtype, int ndim, const npy_intp* shape) {
  Py_INCREF(dtype);
  return checked([&] {
    return PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, nullptr, data, NPY_ARRAY_CARRAY,
                                nullptr);
  });
}

// A smaller copy is too quick to be worth releasing the GIL for.
constexpr size_t kCopyWithoutGilBytes = 128 << 10;

// Writes the values of the array `from` to `to`, in C order and as `dtype`. `whole_bytes` is the
// size of the destination that `to` is part of; copy_piece() chooses its method by that.
inline void copy_values(char* to, PyArray_Descr* dtype, py::handle from, size_t whole_bytes) {
  PyArrayObject* source = as_array(from);
  auto bytes = static_cast<size_t>(PyArray_NBYTES(source));
  if (bytes == 0) return;
  if (!PyArray_IS_C_CONTIGUOUS(source) || PyArray_ISBYTESWAPPED(source)) {
    py::object target = view_of(to, dtype, PyArray_NDIM(source), PyArray_DIMS(source));
    if (enter_python([&] { return PyArray_CopyInto(as_array(target), source); }) < 0) {
      throw py::error_already_set();
    }
    return;
  }
  auto copy = [&, data = PyArray_BYTES(source)] { copy_piece(to, data, bytes, whole_bytes); };
  bytes < kCopyWithoutGilBytes ? copy() : without_gil(copy);
}

}  // namespace feedline
