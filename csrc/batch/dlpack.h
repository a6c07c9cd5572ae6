// Converts between numpy arrays and DLPack capsules, in which frameworks exchange tensors.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

#include "batch/keeper.h"

namespace feedline {

// Returns the tensor in a capsule that no consumer has taken yet. Raises for any other object.
const DLTensor& tensor_in(py::handle capsule);

inline char* data_of(const DLTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

// Returns an array over the CPU tensor in a capsule. The array keeps the capsule, and so the
// memory.
py::object view_dlpack(py::handle capsule, py::handle dtype);

// Returns a capsule for a C-contiguous array. The tensor in it holds `keeper`, not the array.
py::capsule to_dlpack(PyArrayObject* array, uint8_t type_code, Keeper keeper);

}  // namespace feedline
