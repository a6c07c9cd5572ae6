// Tensors to and from a framework, described as DLPack describes them.
//
// The structures below repeat the layouts that the DLPack specification fixes. There is no plain
// way to include its dlpack.h: Python, numpy, pybind11 and Paddle's wheel do not install it, so it
// would have to be copied into this project or become a build dependency, for three structures.
#pragma once

#include <cstdint>

#include "python.h"

namespace feedline {

// DLTensor: where a tensor's values lie. It owns nothing.
struct DlTensor {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  int64_t *shape, *strides;  // strides count elements; null means C order
  uint64_t byte_offset;
};

// DLManagedTensor: a DLTensor whose memory stays valid until `deleter` is called.
struct DlManaged {
  DlTensor tensor;
  void* context;
  void (*deleter)(DlManaged*);
};

// DLPackExchangeAPI, with its header: C functions that a tensor's type may offer.
struct DlExchange {
  uint32_t major, minor;
  void *older_version, *allocate, *to_managed, *from_managed;
  int (*describe)(void* tensor, DlTensor* out);  // may be null
};

// Copies tensors that are like a column's first one straight into their rows. For a small tensor,
// making a numpy view first would cost many times as much as the copy.
class TensorReader {
 public:
  // The functions are those of feedline.job.Framework, and must outlive the reader.
  TensorReader(py::handle first, py::handle is_dense, py::handle to_dlpack);

  // False, with nothing written, unless `value` is contiguous, on the CPU, of the first tensor's
  // class and type, and of the shape of a row of `stacked`.
  bool read(py::handle value, PyArrayObject* stacked, char* row, size_t row_bytes) const;

 private:
  // `out` is valid for as long as `capsule` lives and no Python code runs.
  bool describe(py::handle value, DlTensor& out, py::object& capsule) const;

  py::handle is_dense_, to_dlpack_;
  py::object class_;  // null if the first value is no tensor on the CPU
  const DlExchange* exchange_ = nullptr;
  uint8_t type_code_ = 0, type_bits_ = 0;
};

}  // namespace feedline
