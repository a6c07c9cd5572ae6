// Lends a batch's array to a framework, through DLPack.
//
// numpy's own export takes the GIL to let go of its array. Frameworks free tensors on threads of
// their own, where that can deadlock, or abort the program as it exits. This one needs no Python.
#include <vector>

#include "memory.h"

namespace feedline {
namespace {

// The layout that the DLPack specification gives DLManagedTensor.
struct Managed {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
  void* context;
  void (*deleter)(Managed*);
};

constexpr int32_t kCpu = 1;
constexpr char kUnusedName[] = "dltensor";  // the framework renames a capsule that it takes

struct Export : Managed {
  std::shared_ptr<void> keeper;
  std::vector<int64_t> sizes;  // the shape, then the strides
};

py::capsule to_dlpack(py::handle object, uint8_t type_code) {
  PyArrayObject* array = as_array(object);
  int ndim = PyArray_NDIM(array);
  auto lent = std::make_unique<Export>();
  lent->keeper = keep_alive(object);
  lent->sizes.assign(PyArray_DIMS(array), PyArray_DIMS(array) + ndim);
  lent->sizes.resize(2 * lent->sizes.size() + 1);  // never empty, so never null
  lent->shape = lent->sizes.data();
  lent->strides = lent->shape + ndim;
  for (int64_t axis = ndim, step = 1; axis-- > 0; step *= lent->shape[axis]) {
    lent->strides[axis] = step;
  }
  lent->data = PyArray_DATA(array);
  lent->device_type = kCpu;
  lent->ndim = ndim;
  lent->type_code = type_code;
  lent->type_bits = static_cast<uint8_t>(8 * PyArray_ITEMSIZE(array));
  lent->type_lanes = 1;
  lent->context = lent.get();  // Paddle calls the deleter only if there is one
  lent->deleter = [](Managed* self) { delete static_cast<Export*>(self); };
  return py::capsule(static_cast<Managed*>(lent.release()), kUnusedName, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kUnusedName)) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kUnusedName));
    unused->deleter(unused);
  });
}

}  // namespace

void bind_dlpack(py::module_& module) { module.def("to_dlpack", &to_dlpack); }

}  // namespace feedline
