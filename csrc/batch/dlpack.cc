#include "batch/dlpack.h"

#include <vector>

namespace feedline {
namespace {

// A capsule has this name until a framework takes its tensor, and renames it.
constexpr char kUnusedName[] = "dltensor";

// A DLManagedTensor that owns its shape and a share in its memory. Unlike numpy's own export, it
// can be deleted without the GIL: frameworks free tensors on threads of their own, where taking the
// GIL can deadlock, or abort the program as it exits.
struct Export : DLManagedTensor {
  Keeper keeper;
  std::vector<int64_t> sizes;  // the shape, then the strides
};

}  // namespace

const DLTensor& tensor_in(py::handle capsule) {
  auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kUnusedName));
  if (!managed) throw py::error_already_set();
  return managed->dl_tensor;
}

py::object view_dlpack(py::handle capsule, py::handle dtype) {
  const DLTensor& tensor = tensor_in(capsule);
  npy_intp item_bytes = PyDataType_ELSIZE(as_dtype(dtype));
  if (tensor.device.device_type != kDLCPU || tensor.dtype.bits != 8 * item_bytes) {
    throw py::value_error("the tensor changed its place or type while it was being read");
  }
  std::vector<npy_intp> shape(tensor.shape, tensor.shape + tensor.ndim), strides;
  for (int axis = 0; tensor.strides && axis < tensor.ndim; ++axis) {
    strides.push_back(tensor.strides[axis] * item_bytes);
  }
  py::object array = checked([&] {
    return PyArray_NewFromDescr(&PyArray_Type, as_dtype(dtype.inc_ref()), tensor.ndim, shape.data(),
                                strides.empty() ? nullptr : strides.data(), data_of(tensor),
                                NPY_ARRAY_WRITEABLE, nullptr);
  });
  PyArray_SetBaseObject(as_array(array), capsule.inc_ref().ptr());
  return array;
}

py::capsule to_dlpack(PyArrayObject* array, uint8_t type_code, Keeper keeper) {
  int ndim = PyArray_NDIM(array);
  auto lent = std::make_unique<Export>();
  lent->keeper = std::move(keeper);
  lent->sizes.assign(PyArray_DIMS(array), PyArray_DIMS(array) + ndim);
  lent->sizes.resize(2 * lent->sizes.size() +
                     1);  // one extra, so that a scalar's shape is not null
  DLTensor& tensor = lent->dl_tensor;
  tensor.shape = lent->sizes.data();
  tensor.strides = tensor.shape + ndim;
  for (int64_t axis = ndim, step = 1; axis-- > 0; step *= tensor.shape[axis]) {
    tensor.strides[axis] = step;
  }
  tensor.data = PyArray_DATA(array);
  tensor.device.device_type = kDLCPU;
  tensor.ndim = ndim;
  tensor.dtype.code = type_code;
  tensor.dtype.bits = static_cast<uint8_t>(8 * PyArray_ITEMSIZE(array));
  tensor.dtype.lanes = 1;
  lent->manager_ctx = lent.get();  // Paddle calls the deleter only if this is set
  lent->deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self); };
  return py::capsule(
      static_cast<DLManagedTensor*>(lent.release()), kUnusedName, [](PyObject* capsule) {
        if (!PyCapsule_IsValid(capsule, kUnusedName)) return;
        auto* unused = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kUnusedName));
        unused->deleter(unused);
      });
}

}  // namespace feedline
