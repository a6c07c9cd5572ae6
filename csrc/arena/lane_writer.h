// The worker's side of a lane: the allocator whose blocks become the consumer's arrays.
#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "arena/lane_file.h"
#include "arena/returns.h"
#include "arena/view.h"

namespace feedline {

// Allocates from the blocks that the owner does not hold. Any thread may call it, since numpy frees
// arrays on any. In a forked child it allocates nothing and leaves the lane alone.
class LaneWriter {
 public:
  // Unused pages are kept warm up to `warm_batches` recent batches, or `warm_floor_bytes`.
  LaneWriter(int fd, const std::vector<Range>& held, std::shared_ptr<Returns> returns,
             uint64_t warm_batches, uint64_t warm_floor_bytes);
  ~LaneWriter();

  // Null, with errno set, when the memory cannot be reserved.
  char* allocate(uint64_t size);

  // 0 for memory that allocate() did not return.
  uint64_t size_of(const void* data);

  // False for memory that allocate() did not return.
  bool free(const void* data);

  // Gives a block to the owner: free() will forget it, and only the owner's return frees it.
  Range hand_over(const void* data);

  // Learns from the finished batch how much memory to keep warm.
  void end_batch();

  // Gives back the unused pages that are not worth keeping, or all of them.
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
  std::list<View> views_;  // one for each window; new blocks use the last
  std::unordered_map<const void*, Block> blocks_;
  uint64_t live_bytes_ = 0, start_bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace feedline
