#include "lane.h"

#include <algorithm>

namespace feedline {
namespace {

constexpr std::chrono::milliseconds kUnpinInterval{5};

std::unique_lock<std::mutex> lock_lanes() { return std::unique_lock(Forks::instance().mutex); }

}  // namespace

std::vector<Range> Lane::lend(std::shared_ptr<Returns> returns) {
  auto lock = lock_lanes();
  unpin();
  returns_ = std::move(returns);
  returns_->warm_bytes = warm_bytes_;
  return file_.heap().used();
}

void Lane::take_back() {
  auto lock = lock_lanes();
  if (returns_) warm_bytes_ = std::exchange(returns_, nullptr)->warm_bytes;
  file_.assume_populated();
  unpin();
  file_.trim(warm_bytes_);
}

void Lane::shrink() {
  auto lock = lock_lanes();
  if (inherited()) return;
  unpin();
  if (returns_) {
    returns_->warm_bytes = 0;
  } else {
    file_.trim(0);
  }
}

void Lane::close() {
  shrink();
  auto lock = lock_lanes();
  warm_bytes_ = 0;
  file_.close_descriptor();
}

uint64_t Lane::held_bytes() const {
  auto lock = lock_lanes();
  return held_bytes_;
}

void Lane::release(Pinned block) {
  held_bytes_ -= block.range.size;
  Forks& forks = Forks::instance();
  if (forks.child_lives(block.from, block.until)) forks.count_ended();
  if (forks.child_lives(block.from, block.until)) {
    pinned_.push_back(block);
  } else {
    recycle(block.range);
  }
  if (!pinned_.empty() && std::chrono::steady_clock::now() > next_unpin_) unpin();
  if (!returns_) file_.trim(warm_bytes_);
}

void Lane::recycle(Range range) {
  file_.free(range);
  if (!returns_) return;
  auto* node = reinterpret_cast<Returns::Node*>(file_.window(range.end())->data() + range.offset);
  node->size = range.size;
  uint64_t top = returns_->top.load();
  do {
    node->next = top;
  } while (!returns_->top.compare_exchange_weak(top, range.offset + 1));
}

void Lane::unpin() {
  next_unpin_ = std::chrono::steady_clock::now() + kUnpinInterval;
  Forks& forks = Forks::instance();
  uint64_t ended = forks.count_ended();
  if (std::exchange(ended_children_, ended) == ended) return;
  auto freed = std::partition(pinned_.begin(), pinned_.end(), [&](const Pinned& block) {
    return forks.child_lives(block.from, block.until);
  });
  std::for_each(freed, pinned_.end(), [&](const Pinned& block) { recycle(block.range); });
  pinned_.erase(freed, pinned_.end());
}

Lease::Lease(std::shared_ptr<Lane> lane, Range range) : lane_(std::move(lane)), range_(range) {
  auto lock = lock_lanes();
  Forks& forks = Forks::instance();
  window_ = lane_->file_.window(range.end());
  lane_->file_.claim(range);
  lane_->held_bytes_ += range.size;
  entry_ = forks.held.emplace(forks.held.end(), data(), range.size);
  since_ = forks.clock();
}

Lease::~Lease() {
  auto lock = lock_lanes();
  if (lane_->inherited()) {
    // Forks::detach() may still copy this block, so its mapping has to stay.
    static auto* windows = new std::set<std::shared_ptr<Mapping>>;
    windows->insert(window_);
    return;
  }
  Forks& forks = Forks::instance();
  forks.held.erase(entry_);
  lane_->release({range_, since_, forks.clock()});
}

}  // namespace feedline
