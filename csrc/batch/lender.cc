#include "batch/lender.h"

#include <malloc.h>

#include <cstring>
#include <vector>

#include "batch/dlpack.h"

namespace feedline {
namespace {

// The first fields of a phi::Allocation, Paddle's record of a tensor's memory. Its destructor calls
// `deleter` unless that is null.
struct Storage {
  void *virtual_table, *data;
  size_t bytes;
  void (*deleter)(Storage*);
};
using Holder = std::shared_ptr<Storage>;

// What all the tensors over one array share. The last of them to go releases the array's memory.
struct Loan {
  Keeper keeper;
  Holder storage;
};

py::detail::instance* instance_of(py::handle dense) {
  return reinterpret_cast<py::detail::instance*>(dense.ptr());
}

// Whether `dense` is a pybind11 wrapper of a single C++ object, as fields_of() assumes.
bool is_wrapped(py::handle dense) {
  return std::strcmp(Py_TYPE(Py_TYPE(dense.ptr()))->tp_name, "pybind11_type") == 0 &&
         instance_of(dense)->simple_layout;
}

void** fields_of(py::handle dense) {
  return static_cast<void**>(instance_of(dense)->simple_value_holder[0]);
}

Holder& holder_at(py::handle dense, size_t word) {
  return *reinterpret_cast<Holder*>(fields_of(dense) + word);
}

}  // namespace

Lender::Lender(py::object from_dlpack, py::handle clear, py::dict type_codes)
    : from_dlpack_(std::move(from_dlpack)), type_codes_(std::move(type_codes)) {
  npy_intp bytes = 24;
  py::object array = checked([&] { return PyArray_ZEROS(1, &bytes, NPY_UINT8, 0); });
  py::object cleared = import(array, kDLUInt, nullptr);
  if (!is_wrapped(cleared)) return;
  void** words = fields_of(cleared);
  std::vector<void*> before(words, words + malloc_usable_size(words) / sizeof(void*));
  call(clear, cleared);
  for (size_t i = 0; i + 1 < before.size(); ++i) {
    // The storage is held by a shared_ptr, which is two pointers that clearing sets to null.
    if (!before[i] || !before[i + 1] || words[i] || words[i + 1]) continue;
    py::object probe = import(array, kDLUInt, nullptr);
    const Storage& storage = *holder_at(probe, i);
    if (storage.data == PyArray_DATA(as_array(array)) &&
        storage.bytes == static_cast<size_t>(bytes) && storage.deleter) {
      holder_word_ = i;
    }
    break;
  }
}

py::object Lender::lend(const py::list& arrays) const {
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

py::object Lender::lend_one(py::handle array, uint8_t type_code) const {
  Keeper keeper = keep_alive(array);
  py::object dense = import(array, type_code, keeper);
  if (!holder_word_) return dense;
  Holder& holder = holder_at(dense, holder_word_);
  if (!holder || !holder->deleter) return dense;
  auto loan = std::make_shared<Loan>(Loan{std::move(keeper), holder});
  // Running Paddle's deleter now removes the entry from its table. The loan keeps the memory.
  std::exchange(holder->deleter, nullptr)(holder.get());
  holder = Holder(loan, holder.get());
  return dense;
}

py::object Lender::import(py::handle array, uint8_t type_code, Keeper keeper) const {
  return call(from_dlpack_, to_dlpack(as_array(array), type_code, std::move(keeper)));
}

}  // namespace feedline
