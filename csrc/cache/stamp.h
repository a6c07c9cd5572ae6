// Tells one version of a file from another without reading it.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>
#include <optional>

#if defined(SYS_statx) && !defined(STATX_BASIC_STATS)
#include <linux/stat.h>
#endif

namespace feedline {

// Which file it is, and when it last changed. No program can set the change time.
struct Stamp {
  uint64_t device, inode, size;
  int64_t modified_seconds, changed_seconds;
  uint32_t modified_nanoseconds, changed_nanoseconds;

  // Whether any later write must give another stamp. A file system's clock ticks as seldom as once
  // in two seconds, and a second write within one tick leaves the times as they are.
  bool settled() const { return time(nullptr) - changed_seconds > 3; }
};

// The stamp of the regular file at `path`, or with an empty path, of the open file `fd`. Unlike
// stat(), this makes a network file system ask its server, as opening the file would.
inline std::optional<Stamp> stamp_of(int fd, const char* path) {
  struct stat facts {};
#if defined(SYS_statx)
  constexpr int kForceSync = 0x2000;
  struct statx now {};
  if (syscall(SYS_statx, fd, path, AT_EMPTY_PATH | kForceSync, STATX_BASIC_STATS, &now) == 0) {
    if (!S_ISREG(now.stx_mode)) return std::nullopt;
    uint64_t device = uint64_t{now.stx_dev_major} << 32 | now.stx_dev_minor;
    return Stamp{device,
                 now.stx_ino,
                 now.stx_size,
                 now.stx_mtime.tv_sec,
                 now.stx_ctime.tv_sec,
                 now.stx_mtime.tv_nsec,
                 now.stx_ctime.tv_nsec};
  }
#endif
  // Kernels before 4.11 lack statx(), and older versions of Docker forbid it.
  if (fstatat(fd, path, &facts, AT_EMPTY_PATH) < 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
  return Stamp{facts.st_dev,
               facts.st_ino,
               static_cast<uint64_t>(facts.st_size),
               facts.st_mtim.tv_sec,
               facts.st_ctim.tv_sec,
               static_cast<uint32_t>(facts.st_mtim.tv_nsec),
               static_cast<uint32_t>(facts.st_ctim.tv_nsec)};
}

}  // namespace feedline
