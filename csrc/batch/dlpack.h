// Tensors to and from a framework, described as DLPack describes them.
//
// The structures below repeat the layouts that the DLPack specification fixes. There is no plain
// way to include its dlpack.h: Python, numpy, pybind11 and Paddle's wheel do not install it, so it
// would have to be copied into this project or become a build dependency, for three structures.
#pragma once

#include <cstdint>

#include "batch/keeper.h"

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

constexpr int32_t kCpu = 1;

// Returns the tensor in a capsule that no consumer has taken yet. Raises for any other object.
const DlTensor& tensor_in(py::handle capsule);

inline char* data_of(const DlTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

// Returns an array over the CPU tensor in a capsule. The array keeps the capsule, and so the
// memory.
py::object view_dlpack(py::handle capsule, py::handle dtype);

// Returns a capsule for a C-contiguous array. The tensor in it holds `keeper`, not the array.
py::capsule to_dlpack(PyArrayObject* array, uint8_t type_code, Keeper keeper);

}  // namespace feedline
