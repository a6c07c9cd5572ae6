// Where a batch's arrays are built: a numpy allocator (NEP 49) whose arrays can be given away.
#pragma once

#include <memory>

#include "arena/lane_writer.h"
#include "arena/private_blocks.h"
#include "batch/arrays.h"

namespace feedline {

// Smaller arrays travel inside their batch's message, so keeping one pins no shared memory.
constexpr size_t kSharedArrayBytes = 4 << 10;

// The two places that an array's memory can come from. `writer` is null outside worker processes.
struct Sources {
  std::shared_ptr<LaneWriter> writer;
  PrivateBlocks blocks;
};

// A numpy allocator whose arrays can be handed to the training loop without a copy. Arrays are
// 64-byte aligned, and stay valid after the Memory has gone.
class Memory {
 public:
  // With a writer, large arrays lie in its lane while that has room. All others are PrivateBlocks,
  // of which `spare_blocks` are kept for reuse.
  Memory(std::shared_ptr<LaneWriter> writer, size_t spare_blocks);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  PrivateBlocks& blocks() const { return sources_->blocks; }
  LaneWriter* writer() const { return sources_->writer.get(); }

  // Makes numpy allocate this thread's new arrays here, until the result is passed to restore().
  py::object activate() const;
  static void restore(py::handle previous);

  // Returns an uninitialised, C-contiguous array in native byte order.
  py::object empty(PyArray_Descr* dtype, int ndim, const npy_intp* shape) const;

  // Whether the array was built here, is laid out like empty()'s, and the caller's reference is
  // the only way to reach its bytes.
  bool is_exclusive(py::handle array) const;

  // Keeps the memory of `owner`, an array that a Memory with no writer built, until the result is
  // dropped. Raises ValueError for any other object.
  static std::shared_ptr<void> share(py::handle owner);

 private:
  std::shared_ptr<Sources> sources_;
  py::capsule handler_;
};

}  // namespace feedline
