// Collation's quick path for samples that are small tensors.
#pragma once

#include <cstring>

#include "batch/dlpack.h"

namespace feedline {

// Copies tensors that are like a column's first one straight into their rows. For a small tensor,
// making a numpy view first would cost many times as much as the copy.
class TensorReader {
 public:
  // `is_dense` and `to_dlpack` are the methods of a feedline.model.job.Framework, and must outlive
  // the reader.
  TensorReader(py::handle first, py::handle is_dense, py::handle to_dlpack);

  // Copies `value` to `row` if it is contiguous, on the CPU, of the first tensor's class and type,
  // and shaped like a row of `stacked`. Otherwise it writes nothing and returns false.
  bool read(py::handle value, PyArrayObject* stacked, char* row, size_t row_bytes) const;

 private:
  static constexpr char kExchangeName[] = "dlpack_exchange_api";

  // Fills `out`, or returns false if `value` is not a dense tensor that DLPack can describe. `out`
  // is valid for as long as `capsule` lives and no Python code runs.
  bool describe(py::handle value, DLTensor& out, py::object& capsule) const;

  py::handle is_dense_, to_dlpack_;
  py::object class_;                             // null if the first value is no tensor on the CPU
  const DLPackExchangeAPI* exchange_ = nullptr;  // quicker than a capsule, if the class offers it
  uint8_t type_code_ = 0, type_bits_ = 0;
};

inline TensorReader::TensorReader(py::handle first, py::handle is_dense, py::handle to_dlpack)
    : is_dense_(is_dense), to_dlpack_(to_dlpack) {
  py::object capsule = call(to_dlpack_, first);
  if (capsule.is_none() || tensor_in(capsule).device.device_type != kDLCPU) return;
  type_code_ = tensor_in(capsule).dtype.code;
  type_bits_ = tensor_in(capsule).dtype.bits;
  class_ = py::type::of(first);
  py::object offer = py::getattr(class_, "__dlpack_c_exchange_api__", py::none());
  if (!PyCapsule_IsValid(offer.ptr(), kExchangeName)) return;
  auto* exchange =
      static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(offer.ptr(), kExchangeName));
  if (exchange->header.version.major == 1 && exchange->dltensor_from_py_object_no_sync) {
    exchange_ = exchange;
  }
}

inline bool TensorReader::describe(py::handle value, DLTensor& out, py::object& capsule) const {
  if (!exchange_) {
    capsule = call(to_dlpack_, value);
    if (!capsule.is_none()) out = tensor_in(capsule);
    return !capsule.is_none();
  }
  // Paddle's exchange function assumes that every tensor is dense, so others must not reach it.
  if (call(is_dense_, value).ptr() != Py_True) return false;
  if (exchange_->dltensor_from_py_object_no_sync(value.ptr(), &out) == 0) return true;
  PyErr_Clear();  // DLPack has no name for some devices
  return false;
}

inline bool TensorReader::read(py::handle value, PyArrayObject* stacked, char* row,
                               size_t row_bytes) const {
  DLTensor tensor;
  py::object capsule;
  if (!py::type::handle_of(value).is(class_) || !describe(value, tensor, capsule) ||
      tensor.device.device_type != kDLCPU || tensor.dtype.code != type_code_ ||
      tensor.dtype.bits != type_bits_ || tensor.ndim + 1 != PyArray_NDIM(stacked)) {
    return false;
  }
  for (int64_t axis = tensor.ndim, step = 1; axis-- > 0; step *= tensor.shape[axis]) {
    if (tensor.shape[axis] != PyArray_DIMS(stacked)[axis + 1]) return false;
    if (tensor.strides && tensor.shape[axis] > 1 && tensor.strides[axis] != step) return false;
  }
  std::memcpy(row, data_of(tensor), row_bytes);
  return true;
}

}  // namespace feedline
