#include "arena/lane.h"

#include <algorithm>

namespace feedline {
namespace {

// Asking whether children have ended costs a system call for each, so release() looks at the other
// pinned blocks only this often.
constexpr std::chrono::milliseconds kUnpinInterval{5};

// Views are limited because each is a mapping, and by default a process may have only 65,530.
constexpr size_t kMostOlderViews = 8;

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
  if (inherited()) return;
  warm_bytes_ = 0;
  older_views_.push_back(std::exchange(view_, nullptr));
  for (const auto& older : older_views_) {
    if (auto view = older.lock()) view->forget_file();
  }
  file_.close_descriptor();
}

uint64_t Lane::held_bytes() const {
  auto lock = lock_lanes();
  return held_bytes_;
}

// A frozen view is slower than a shared one, because it copies each page that is written to. So new
// blocks get a new view after a fork, unless too many older views are still in use.
// That happens when a program keeps its batches and forks again and again.
std::shared_ptr<View> Lane::view_for(Range block) {
  const Mapping& file = *file_.window(block.end());
  if (view_ && view_->size() >= block.end() && !view_->frozen()) return view_;
  auto unused = [](const std::weak_ptr<View>& view) { return view.expired(); };
  older_views_.erase(std::remove_if(older_views_.begin(), older_views_.end(), unused),
                     older_views_.end());
  if (view_ && view_->size() >= block.end() && !view_->empty() &&
      older_views_.size() >= kMostOlderViews) {
    view_->refresh(block, file);
    return view_;
  }
  older_views_.push_back(view_);
  return view_ = std::make_shared<View>(std::make_shared<Mapping>(fd(), file.size()), fd());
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
  view_ = lane_->view_for(range);
  lane_->file_.claim(range);
  lane_->held_bytes_ += range.size;
  entry_ = view_->add(range);
  since_ = Forks::instance().clock();
}

Lease::~Lease() {
  auto lock = lock_lanes();
  view_->remove(entry_);
  if (!lane_->inherited()) lane_->release({range_, since_, Forks::instance().clock()});
}

}  // namespace feedline
