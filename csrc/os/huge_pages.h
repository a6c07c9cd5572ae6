// Backs parts of a memory file with huge pages.
#pragma once

#include "os/mapping.h"

namespace feedline {

// Older C libraries do not name these madvise() requests. A kernel that lacks one refuses it, which
// is harmless.
constexpr int kAdvisePopulateRead = 22;
constexpr int kAdviseCollapse = 25;

// Reserves one small page in each huge page of a range, and asks the kernel to collapse them. That
// is several times quicker than reserving all the small pages, and workers that are forked later
// need not fault them in one by one. `mapped` is where the file's start is mapped, and the range is
// made of whole huge pages.
//
// Returns false if asking again is of no use. The range still has to be reserved in either case.
inline bool ask_for_huge_pages(int fd, char* mapped, uint64_t offset, uint64_t size) {
  for (uint64_t end = offset + size; end > offset; end -= kHugePageBytes) {
    if (!reserve_pages(fd, end - kPageBytes, kPageBytes)) return true;
    madvise(mapped + end - kPageBytes, kPageBytes, kAdvisePopulateRead);
  }
  // EAGAIN only means that a page was busy. Any other error would recur.
  return madvise(mapped + offset, size, kAdviseCollapse) == 0 || errno == EAGAIN;
}

}  // namespace feedline
