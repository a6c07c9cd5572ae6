// The worker's side of a lane: the allocator whose blocks become the training process's arrays.
#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "arena/lane_file.h"
#include "arena/returns.h"
#include "arena/view.h"

namespace feedline {

// Allocates from the parts of a lane that the training process does not hold. Any thread may call
// it, because numpy frees arrays on any thread. In a forked child it allocates nothing and leaves
// the lane alone.
class LaneWriter {
 public:
  // `held` is what Lane::lend() returned. Unused pages stay warm (reserved for later batches) up to
  // the size of `warm_batches` recent batches or `warm_floor_bytes`, whichever is more.
  LaneWriter(int fd, const std::vector<Range>& held, std::shared_ptr<Returns> returns,
             uint64_t warm_batches, uint64_t warm_floor_bytes);
  ~LaneWriter();

  // Returns null, with errno set, when the memory cannot be reserved.
  char* allocate(uint64_t size);

  // Returns a block's size, or 0 if `data` did not come from allocate().
  uint64_t size_of(const void* data);

  // Frees a block. Returns false if `data` did not come from allocate().
  bool free(const void* data);

  // Gives a block to the training process. free() then only forgets the block, which is not reused
  // until it comes back through Returns.
  Range hand_over(const void* data);

  // Learns from the finished batch how much memory to keep warm.
  void end_batch();

  // Gives the system the unused pages beyond those that stay warm, or all of them.
  void trim(bool everything);

 private:
  struct Block {
    Range range;
    View* view;
    View::Entry entry;
    bool handed_over;
  };

  bool inherited() const;
  void collect_returns();

  LaneFile file_;
  std::shared_ptr<Returns> returns_;
  uint64_t warm_batches_, warm_floor_bytes_, depth_;
  std::list<View> views_;  // one for each of the file's mappings; new blocks use the last
  std::unordered_map<const void*, Block> blocks_;
  uint64_t live_bytes_ = 0, start_bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace feedline
