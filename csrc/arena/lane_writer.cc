#include "arena/lane_writer.h"

#include <algorithm>

#include "os/forks.h"

namespace feedline {
namespace {

// When batches get smaller, the warm memory shrinks by one part in this many with each batch.
constexpr uint64_t kWarmDecayBatches = 32;

}  // namespace

LaneWriter::LaneWriter(int fd, const std::vector<Range>& held, std::shared_ptr<Returns> returns,
                       uint64_t warm_batches, uint64_t warm_floor_bytes)
    : file_(fd),
      returns_(std::move(returns)),
      warm_batches_(warm_batches),
      warm_floor_bytes_(warm_floor_bytes),
      depth_(Forks::instance().depth()) {
  for (Range range : held) file_.claim(range);
  file_.assume_populated();
}

LaneWriter::~LaneWriter() {
  auto lock = lock_lanes();
  for (auto& [data, block] : blocks_) block.view->remove(block.entry);
}

// A process that the dataset forks has a copy of this object, and must not allocate from it.
bool LaneWriter::inherited() const { return depth_ != Forks::instance().depth(); }

char* LaneWriter::allocate(uint64_t size) {
  if (inherited()) return errno = ENOMEM, nullptr;
  auto lock = lock_lanes();
  collect_returns();
  Range range = file_.heap().place(round_up(size, kAlignment));
  try {
    if (!file_.reserve(range)) return nullptr;
    const auto& window = file_.window(range.end());
    if (views_.empty() || views_.back().data() != window->data()) views_.emplace_back(window);
  } catch (const std::system_error& error) {
    return errno = error.code().value(), nullptr;
  }
  file_.claim(range);
  live_bytes_ += range.size;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  View& view = views_.back();
  char* data = view.data() + range.offset;
  blocks_[data] = {range, &view, view.add(range), false};
  return data;
}

uint64_t LaneWriter::size_of(const void* data) {
  auto lock = lock_lanes();
  auto found = blocks_.find(data);
  return found == blocks_.end() ? 0 : found->second.range.size;
}

bool LaneWriter::free(const void* data) {
  auto lock = lock_lanes();
  auto found = blocks_.find(data);
  if (found == blocks_.end()) return false;
  found->second.view->remove(found->second.entry);
  if (!found->second.handed_over) file_.free(found->second.range);
  live_bytes_ -= found->second.range.size;
  blocks_.erase(found);
  return true;
}

Range LaneWriter::hand_over(const void* data) {
  auto lock = lock_lanes();
  Block& block = blocks_.at(data);
  block.handed_over = true;
  return block.range;
}

void LaneWriter::end_batch() {
  {
    auto lock = lock_lanes();
    uint64_t before = returns_->warm_bytes;
    returns_->warm_bytes = std::max({warm_floor_bytes_, before - before / kWarmDecayBatches,
                                     (peak_bytes_ - start_bytes_) * warm_batches_});
    peak_bytes_ = start_bytes_ = live_bytes_;
  }
  trim(false);
}

void LaneWriter::trim(bool everything) {
  if (inherited()) return;
  auto lock = lock_lanes();
  collect_returns();
  file_.trim(everything ? 0 : returns_->warm_bytes.load());
}

void LaneWriter::collect_returns() {
  for (uint64_t top = returns_->top.exchange(0); top != 0;) {
    uint64_t offset = top - 1;
    auto node =
        *reinterpret_cast<Returns::Node*>(file_.window(offset + kAlignment)->data() + offset);
    file_.free({offset, node.size});
    top = node.next;
  }
}

}  // namespace feedline
