#include "batch/pack.h"

#include <cstring>
#include <string>
#include <vector>

#include "batch/keeper.h"

namespace feedline {
namespace {

constexpr int32_t kListedDtype = -1;

// Describes one array in a manifest. It is followed by the array's shape and, for a small array, by
// its values.
struct Header {
  int32_t type;  // numpy's type number, or kListedDtype for the next one in the list of dtypes
  int32_t ndim;
  Range block;  // empty for a small array
};

size_t bytes_of(py::handle array) { return static_cast<size_t>(PyArray_NBYTES(as_array(array))); }

py::handle item(const py::list& list, size_t index) { return PyList_GET_ITEM(list.ptr(), index); }

py::object copy_of(py::handle array, const Memory& memory) {
  PyArrayObject* source = as_array(array);
  py::object copy = memory.empty(PyArray_DESCR(source), PyArray_NDIM(source), PyArray_DIMS(source));
  copy_values(PyArray_BYTES(as_array(copy)), PyArray_DESCR(as_array(copy)), array, bytes_of(array));
  return copy;
}

// Finds a block of the lane for each large array of one batch: the array's own if that can be given
// away, or else a copy. If packing fails before the copies are handed over, they are freed.
class Placement {
 public:
  Placement(const py::list& arrays, const Memory& memory) : writer_(*memory.writer()) {
    for (py::handle array : arrays) {
      char* data = PyArray_BYTES(as_array(array));
      bool in_place = memory.is_exclusive(array) && writer_.size_of(data) > 0;
      blocks_.push_back(bytes_of(array) >= kSharedArrayBytes && in_place ? data : nullptr);
    }
  }
  ~Placement() {
    for (char* copy : copies_) writer_.free(copy);
  }

  void copy_in(size_t index, py::handle array) {
    size_t bytes = bytes_of(array);
    if (blocks_[index] || bytes < kSharedArrayBytes) return;
    blocks_[index] = writer_.allocate(bytes);
    if (!blocks_[index]) throw_errno("fallocate");
    copies_.push_back(blocks_[index]);
    copy_values(blocks_[index], as_dtype(native(PyArray_DESCR(as_array(array)))), array, bytes);
  }

  Range hand_over(size_t index) {
    return blocks_[index] ? writer_.hand_over(blocks_[index]) : Range{};
  }

 private:
  LaneWriter& writer_;
  std::vector<char*> blocks_, copies_;
};

py::object leased_array(const std::shared_ptr<Lane>& lane, const Header& header, py::handle dtype,
                        const npy_intp* shape) {
  auto lease = std::make_shared<Lease>(lane, header.block);
  py::object array = view_of(lease->data(), as_dtype(dtype), header.ndim, shape);
  attach(array, std::move(lease));
  return array;
}

}  // namespace

void adopt(py::list arrays, const Memory& memory) {
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!PyArray_Check(item(arrays, i).ptr())) continue;  // a DeviceArray, which is a copy already
    if (!memory.is_exclusive(item(arrays, i))) arrays[i] = copy_of(item(arrays, i), memory);
  }
}

Ticket pack(py::list arrays, const Memory& memory) {
  Placement placement(arrays, memory);
  for (size_t i = 0; i < arrays.size(); ++i) placement.copy_in(i, item(arrays, i));

  std::string manifest;
  py::list dtypes;
  for (size_t i = 0; i < arrays.size(); ++i) {
    PyArrayObject* array = as_array(item(arrays, i));
    py::object dtype = native(PyArray_DESCR(array));
    bool number = PyTypeNum_ISNUMBER(PyArray_TYPE(array));
    if (!number) dtypes.append(dtype);
    Header header{number ? PyArray_TYPE(array) : kListedDtype, PyArray_NDIM(array),
                  placement.hand_over(i)};
    manifest.append(reinterpret_cast<const char*>(&header), sizeof header);
    for (int axis = 0; axis < header.ndim; ++axis) {
      manifest.append(reinterpret_cast<const char*>(PyArray_DIMS(array) + axis), sizeof(npy_intp));
    }
    if (header.block.size == 0) {
      size_t start = manifest.size();
      manifest.resize(start + bytes_of(item(arrays, i)));
      copy_values(manifest.data() + start, as_dtype(dtype), item(arrays, i), 0);
    }
  }
  // The arrays must die now: their blocks may come back, and be allocated again, at any time.
  PyList_SetSlice(arrays.ptr(), 0, PY_SSIZE_T_MAX, nullptr);
  return {py::bytes(manifest), dtypes};
}

py::list unpack(const std::shared_ptr<Lane>& lane, const Memory& memory, const Ticket& ticket) {
  const auto& [bytes, dtypes] = ticket;
  std::string_view manifest = bytes;
  auto read = [&](void* into, size_t size) {
    std::memcpy(into, manifest.data(), size);
    manifest.remove_prefix(size);
  };
  py::list arrays;
  for (size_t listed = 0; !manifest.empty();) {
    Header header;
    npy_intp shape[NPY_MAXDIMS];
    read(&header, sizeof header);
    read(shape, static_cast<size_t>(header.ndim) * sizeof(npy_intp));
    py::object dtype = header.type == kListedDtype
                           ? py::object(dtypes[listed++])
                           : checked([&] { return PyArray_DescrFromType(header.type); });
    if (header.block.size > 0) {
      arrays.append(leased_array(lane, header, dtype, shape));
    } else {
      py::object array = memory.empty(as_dtype(dtype), header.ndim, shape);
      read(PyArray_DATA(as_array(array)), bytes_of(array));
      arrays.append(array);
    }
  }
  return arrays;
}

}  // namespace feedline
