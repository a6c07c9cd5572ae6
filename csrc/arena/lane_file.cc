#include "arena/lane_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <tuple>

#include "os/huge_pages.h"

namespace feedline {
namespace {

constexpr uint64_t kSmallestWindowBytes = 64 << 20;
constexpr uint64_t kSmallLaneBytes = 1 << 20;  // a lane gets huge pages only beyond this size

Range widen(Range range, uint64_t step) {
  uint64_t start = round_down(range.offset, step);
  return {start, round_up(range.end(), step) - start};
}

struct stat stat_of(int fd) {
  struct stat facts {};
  fstat(fd, &facts);
  return facts;
}

}  // namespace

template <class Change>
void LaneFile::update(Range range, Change change) {
  uint64_t last = round_up(range.end(), kGranuleBytes) / kGranuleBytes;
  if (granules_.size() < last) granules_.resize(last);
  for (uint64_t i = range.offset / kGranuleBytes; i < last; ++i) {
    uint64_t overlap =
        std::min(range.end(), (i + 1) * kGranuleBytes) - std::max(range.offset, i * kGranuleBytes);
    idle_granules_ -= granules_[i].idle();
    change(granules_[i], static_cast<uint32_t>(overlap));
    idle_granules_ += granules_[i].idle();
    if (granules_[i].idle()) idle_end_ = std::max(idle_end_, i + 1);
  }
}

void LaneFile::mark(Range range, Pages pages) {
  update(range, [&](Granule& granule, uint32_t) { granule.pages = pages; });
}

void LaneFile::claim(Range range) {
  heap_.claim(range);
  update(range, [](Granule& granule, uint32_t bytes) { granule.used_bytes += bytes; });
}

void LaneFile::free(Range range) {
  heap_.free(range);
  update(range, [](Granule& granule, uint32_t bytes) { granule.used_bytes -= bytes; });
}

const std::shared_ptr<Mapping>& LaneFile::window(uint64_t end) {
  if (!window_ || window_->size() < end) {
    uint64_t size = std::max(kSmallestWindowBytes, round_up(4 * end, kHugePageBytes));
    window_ = std::make_shared<Mapping>(fd_.get(), size);
  }
  return window_;
}

bool LaneFile::reserve(Range range) {
  Range whole = widen(range, kGranuleBytes);
  uint64_t first = whole.end(), last = 0;
  for (uint64_t at = whole.offset; at < whole.end(); at += kGranuleBytes) {
    uint64_t i = at / kGranuleBytes;
    if (i < granules_.size() && granules_[i].pages == Pages::kReady) continue;
    first = std::min(first, at);
    last = at + kGranuleBytes;
  }
  if (last == 0) return true;
  Range missing{first, last - first};
  bool huge = huge_pages_work_ && last > kSmallLaneBytes;
  return (huge && make_ready(widen(missing, kHugePageBytes), true)) || make_ready(missing, false);
}

bool LaneFile::make_ready(Range range, bool huge) {
  char* data = window(range.end())->data() + range.offset;
  // A failed attempt can leave pages behind, and trim() must find them.
  update(range, [](Granule& granule, uint32_t) {
    granule.pages = std::max(granule.pages, Pages::kPossible);
  });
  if (huge) {
    huge_pages_work_ = ask_for_huge_pages(fd_.get(), window_->data(), range.offset, range.size);
  }
  if (!reserve_pages(fd_.get(), range.offset, range.size)) return false;
  madvise(data, range.size, kAdvisePopulateRead);
  mark(range, Pages::kReady);
  return true;
}

void LaneFile::trim(uint64_t keep_bytes) {
  uint64_t keep = keep_bytes / kGranuleBytes;
  if (idle_granules_ <= keep + keep / 2) return;
  bool refused = false;
  // Pages go back from the end of the file first, because new blocks tend to get low offsets.
  for (uint64_t& end = idle_end_; end > 0 && idle_granules_ > keep;) {
    uint64_t start = end;
    while (start > 0 && granules_[start - 1].idle() && idle_granules_ - (end - start) > keep)
      --start;
    if (start == end) {
      --end;
      continue;
    }
    Range run{start * kGranuleBytes, (end - start) * kGranuleBytes};
    refused |= !punch_hole(run) && !remove_through_mapping(run);
    mark(run, Pages::kAbsent);
    end = start;
  }
  if (refused) cut_off_absent_end();
}

bool LaneFile::punch_hole(Range range) {
  return fallocate(fd_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                   static_cast<off_t>(range.offset), static_cast<off_t>(range.size)) == 0;
}

// Unlike punch_hole(), this needs no descriptor. gVisor does not support it.
bool LaneFile::remove_through_mapping(Range range) {
  return madvise(window(range.end())->data() + range.offset, range.size, MADV_REMOVE) == 0;
}

// Where a file cannot have holes, shortening it is the only way to give pages back.
void LaneFile::cut_off_absent_end() {
  uint64_t count = granules_.size();
  while (count > 0 && granules_[count - 1].pages == Pages::kAbsent) --count;
  auto size = static_cast<off_t>(count * kGranuleBytes);
  if (size < stat_of(fd_.get()).st_size) std::ignore = ftruncate(fd_.get(), size);
}

void LaneFile::close_descriptor() {
  // Removing pages past the end of the file tests whether MADV_REMOVE works, and changes nothing.
  // It also maps the whole file, which cannot be done once the descriptor is closed.
  Range beyond{granules_.size() * kGranuleBytes, kGranuleBytes};
  try {
    if (remove_through_mapping(beyond)) fd_ = Descriptor();
  } catch (const std::system_error&) {
    // There is no room for a window, so trim() will need the descriptor.
  }
}

void LaneFile::assume_populated() {
  Range file = widen({0, static_cast<uint64_t>(stat_of(fd_.get()).st_size)}, kGranuleBytes);
  window(file.end());
  mark(file, Pages::kPossible);
}

uint64_t LaneFile::reserved_bytes() const {
  return static_cast<uint64_t>(stat_of(fd_.get()).st_blocks) * 512;
}

}  // namespace feedline
