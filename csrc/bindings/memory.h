// Where a batch's arrays are built: a numpy allocator (NEP 49) whose arrays can be given away.
#pragma once

#include <memory>

#include "../lane_writer.h"
#include "../private_blocks.h"
#include "python.h"

namespace feedline {

// Smaller arrays travel inside their batch's message, so keeping one pins no shared memory.
constexpr size_t kSharedArrayBytes = 4 << 10;

struct Sources {
  std::shared_ptr<LaneWriter> writer;
  PrivateBlocks blocks;
};

class Memory {
 public:
  // Arrays are 64-byte aligned. With a writer, large ones lie in its lane while that has room.
  Memory(std::shared_ptr<LaneWriter> writer, size_t spare_blocks);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  PrivateBlocks& blocks() const { return sources_->blocks; }
  LaneWriter* writer() const { return sources_->writer.get(); }

  // Until the result is passed to restore(), this thread's new arrays are built here.
  py::object activate() const;
  static void restore(py::handle previous);

  // An uninitialised, C-contiguous array in native byte order.
  py::object empty(PyArray_Descr* dtype, int ndim, const npy_intp* shape) const;

  // Whether the array was built here, is laid out like empty()'s, and the caller's reference is
  // the only way to reach its bytes.
  bool is_exclusive(py::handle array) const;

 private:
  std::shared_ptr<Sources> sources_;
  py::capsule handler_;
};

// Writes an array's values in C order, as `dtype`, into part of a destination of `whole_bytes`.
void copy_values(char* to, PyArray_Descr* dtype, py::handle from, size_t whole_bytes);

// The dtype in native byte order.
py::object native(PyArray_Descr* dtype);

inline PyArray_Descr* as_dtype(py::handle object) {
  return reinterpret_cast<PyArray_Descr*>(object.ptr());
}

// Makes `keeper` the owner of a view's memory.
void attach(py::handle view, std::shared_ptr<void> keeper);

// A share in the memory of an array that has a keeper, or that a Memory built outside a lane.
// It can be dropped on any thread.
std::shared_ptr<void> keep_alive(py::handle array);

// A writable array over memory that it does not own.
py::object view_of(char* data, PyArray_Descr* dtype, int ndim, const npy_intp* shape);

}  // namespace feedline
