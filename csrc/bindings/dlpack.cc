#include "dlpack.h"

#include <malloc.h>

#include <cstring>
#include <vector>

#include "memory.h"

namespace feedline {
namespace {

constexpr int32_t kCpu = 1;
constexpr char kUnusedName[] = "dltensor";  // the framework renames a capsule that it takes
constexpr char kExchangeName[] = "dlpack_exchange_api";

const DlTensor& tensor_in(py::handle capsule) {
  auto* managed = static_cast<DlManaged*>(PyCapsule_GetPointer(capsule.ptr(), kUnusedName));
  if (!managed) throw py::error_already_set();
  return managed->tensor;
}

char* data_of(const DlTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

// An array over the CPU tensor in a capsule. The array keeps the capsule, and so the memory.
py::object view_dlpack(py::handle capsule, py::handle dtype) {
  const DlTensor& tensor = tensor_in(capsule);
  npy_intp item_bytes = PyDataType_ELSIZE(as_dtype(dtype));
  if (tensor.device_type != kCpu || tensor.type_bits != 8 * item_bytes) {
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

// A DLManagedTensor that owns its shape and a share in its memory. Unlike numpy's own export, it
// can be deleted without the GIL: frameworks free tensors on threads of their own, where taking the
// GIL can deadlock, or abort the program as it exits.
struct Export : DlManaged {
  std::shared_ptr<void> keeper;
  std::vector<int64_t> sizes;  // the shape, then the strides
};

py::capsule to_dlpack(PyArrayObject* array, uint8_t type_code, std::shared_ptr<void> keeper) {
  int ndim = PyArray_NDIM(array);
  auto lent = std::make_unique<Export>();
  lent->keeper = std::move(keeper);
  lent->sizes.assign(PyArray_DIMS(array), PyArray_DIMS(array) + ndim);
  lent->sizes.resize(2 * lent->sizes.size() + 1);  // never empty, so never null
  DlTensor& tensor = lent->tensor;
  tensor.shape = lent->sizes.data();
  tensor.strides = tensor.shape + ndim;
  for (int64_t axis = ndim, step = 1; axis-- > 0; step *= tensor.shape[axis]) {
    tensor.strides[axis] = step;
  }
  tensor.data = PyArray_DATA(array);
  tensor.device_type = kCpu;
  tensor.ndim = ndim;
  tensor.type_code = type_code;
  tensor.type_bits = static_cast<uint8_t>(8 * PyArray_ITEMSIZE(array));
  tensor.type_lanes = 1;
  lent->context = lent.get();  // Paddle calls the deleter only if there is one
  lent->deleter = [](DlManaged* self) { delete static_cast<Export*>(self); };
  return py::capsule(static_cast<DlManaged*>(lent.release()), kUnusedName, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kUnusedName)) return;
    auto* unused = static_cast<DlManaged*>(PyCapsule_GetPointer(capsule, kUnusedName));
    unused->deleter(unused);
  });
}

// Makes DenseTensors over batches' arrays, and keeps each array's memory until the last tensor
// that shares it has gone, on whichever thread that happens.
//
// Paddle files the deleter of each DLPack import in one table, by data address, and calls it under
// a mutex that is not recursive. A user's from_dlpack of a batch has the same address, so it would
// overwrite our entry and leak the batch. If it outlived the batch, its deleter would run ours and
// deadlock. Paddle's only other zero-copy import takes the GIL to free its memory.
//
// So right after each import the lender takes the entry out of that table, and puts the tensor's
// storage under a shared_ptr that also owns the memory. That needs two facts about Paddle's
// objects, which the constructor finds and checks on a probe. Where they do not hold, tensors stay
// plain DLPack imports.
class Lender {
 public:
  // `clear` makes a DenseTensor let go of its storage. `type_codes` maps dtypes to DLPack's.
  Lender(py::object from_dlpack, py::handle clear, py::dict type_codes)
      : from_dlpack_(std::move(from_dlpack)), type_codes_(std::move(type_codes)) {
    npy_intp bytes = 24;
    py::object array = checked([&] { return PyArray_ZEROS(1, &bytes, NPY_UINT8, 0); });
    py::object cleared = import(array, kUnsigned, nullptr);
    if (!is_wrapped(cleared)) return;
    void** words = fields_of(cleared);
    std::vector<void*> before(words, words + malloc_usable_size(words) / sizeof(void*));
    call(clear, cleared);
    for (size_t i = 0; i + 1 < before.size(); ++i) {
      // The storage is held by a shared_ptr, which is two pointers that clearing sets to null.
      if (!before[i] || !before[i + 1] || words[i] || words[i + 1]) continue;
      py::object probe = import(array, kUnsigned, nullptr);
      const Storage& storage = *holder_at(probe, i);
      if (storage.data == PyArray_DATA(as_array(array)) &&
          storage.bytes == static_cast<size_t>(bytes) && storage.deleter) {
        holder_word_ = i;
      }
      break;
    }
  }

  // None, with nothing lent, unless all are arrays whose types have a code.
  py::object lend(const py::list& arrays) const {
    std::vector<uint8_t> codes;
    for (py::handle array : arrays) {
      if (!PyArray_Check(array.ptr())) return py::none();
      auto* dtype = reinterpret_cast<PyObject*>(PyArray_DESCR(as_array(array)));
      PyObject* code = PyDict_GetItem(type_codes_.ptr(), dtype);
      if (!code) return py::none();
      codes.push_back(static_cast<uint8_t>(PyLong_AsLong(code)));
    }
    py::list dense(codes.size());
    for (size_t i = 0; i < codes.size(); ++i) dense[i] = lend_one(arrays[i], codes[i]);
    return dense;
  }

  bool owns_storage() const { return holder_word_ != 0; }

 private:
  // The first fields of a phi::Allocation. Its destructor calls `deleter` unless that is null.
  struct Storage {
    void *virtual_table, *data;
    size_t bytes;
    void (*deleter)(Storage*);
  };
  using Holder = std::shared_ptr<Storage>;

  // What every tensor over one array shares.
  struct Loan {
    std::shared_ptr<void> keeper;
    Holder storage;
  };

  static constexpr uint8_t kUnsigned = 1;

  py::object lend_one(py::handle array, uint8_t type_code) const {
    std::shared_ptr<void> keeper = keep_alive(array);
    py::object dense = import(array, type_code, keeper);
    if (!holder_word_) return dense;
    Holder& holder = holder_at(dense, holder_word_);
    if (!holder || !holder->deleter) return dense;
    auto loan = std::make_shared<Loan>(Loan{std::move(keeper), holder});
    std::exchange(holder->deleter, nullptr)(holder.get());
    holder = Holder(loan, holder.get());
    return dense;
  }

  py::object import(py::handle array, uint8_t type_code, std::shared_ptr<void> keeper) const {
    return call(from_dlpack_, to_dlpack(as_array(array), type_code, std::move(keeper)));
  }

  static py::detail::instance* instance_of(py::handle dense) {
    return reinterpret_cast<py::detail::instance*>(dense.ptr());
  }

  // Whether pybind11 wraps one C++ object in it, which is what fields_of() gives.
  static bool is_wrapped(py::handle dense) {
    return std::strcmp(Py_TYPE(Py_TYPE(dense.ptr()))->tp_name, "pybind11_type") == 0 &&
           instance_of(dense)->simple_layout;
  }

  static void** fields_of(py::handle dense) {
    return static_cast<void**>(instance_of(dense)->simple_value_holder[0]);
  }

  static Holder& holder_at(py::handle dense, size_t word) {
    return *reinterpret_cast<Holder*>(fields_of(dense) + word);
  }

  py::object from_dlpack_;
  py::dict type_codes_;
  size_t holder_word_ = 0;  // where in a DenseTensor its Holder lies; 0 if that is not known
};

}  // namespace

TensorReader::TensorReader(py::handle first, py::handle is_dense, py::handle to_dlpack)
    : is_dense_(is_dense), to_dlpack_(to_dlpack) {
  py::object capsule = call(to_dlpack_, first);
  if (capsule.is_none() || tensor_in(capsule).device_type != kCpu) return;
  type_code_ = tensor_in(capsule).type_code;
  type_bits_ = tensor_in(capsule).type_bits;
  class_ = py::type::of(first);
  py::object offer = py::getattr(class_, "__dlpack_c_exchange_api__", py::none());
  if (!PyCapsule_IsValid(offer.ptr(), kExchangeName)) return;
  auto* exchange = static_cast<DlExchange*>(PyCapsule_GetPointer(offer.ptr(), kExchangeName));
  if (exchange->major == 1 && exchange->describe) exchange_ = exchange;
}

bool TensorReader::describe(py::handle value, DlTensor& out, py::object& capsule) const {
  if (!exchange_) {
    capsule = call(to_dlpack_, value);
    if (!capsule.is_none()) out = tensor_in(capsule);
    return !capsule.is_none();
  }
  // Paddle's function takes any tensor for a dense one.
  if (call(is_dense_, value).ptr() != Py_True) return false;
  if (exchange_->describe(value.ptr(), &out) == 0) return true;
  PyErr_Clear();  // DLPack has no name for some devices
  return false;
}

bool TensorReader::read(py::handle value, PyArrayObject* stacked, char* row,
                        size_t row_bytes) const {
  DlTensor tensor;
  py::object capsule;
  if (!py::type::handle_of(value).is(class_) || !describe(value, tensor, capsule) ||
      tensor.device_type != kCpu || tensor.type_code != type_code_ ||
      tensor.type_bits != type_bits_ || tensor.ndim + 1 != PyArray_NDIM(stacked)) {
    return false;
  }
  for (int64_t axis = tensor.ndim, step = 1; axis-- > 0; step *= tensor.shape[axis]) {
    if (tensor.shape[axis] != PyArray_DIMS(stacked)[axis + 1]) return false;
    if (tensor.strides && tensor.shape[axis] > 1 && tensor.strides[axis] != step) return false;
  }
  std::memcpy(row, data_of(tensor), row_bytes);
  return true;
}

void bind_dlpack(py::module_& module) {
  module.def("view_dlpack", &view_dlpack);
  py::class_<Lender>(module, "Lender")
      .def(py::init<py::object, py::handle, py::dict>())
      .def("lend", &Lender::lend)
      .def_property_readonly("owns_storage", &Lender::owns_storage);
}

}  // namespace feedline
