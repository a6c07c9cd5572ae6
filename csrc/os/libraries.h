// Tells cheaply whether the set of loaded libraries has changed.
#pragma once

#include <link.h>

namespace feedline {

// How many times a shared library has been loaded or unloaded in this process.
inline unsigned long long library_changes() {
  unsigned long long count = 0;
  auto read_first = [](dl_phdr_info* info, size_t, void* into) {
    *static_cast<unsigned long long*>(into) = info->dlpi_adds + info->dlpi_subs;
    return 1;
  };
  dl_iterate_phdr(read_first, &count);
  return count;
}

}  // namespace feedline
