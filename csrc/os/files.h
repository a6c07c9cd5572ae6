// File descriptors, and the system calls that create, seal and fill memory files.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

namespace feedline {

[[noreturn]] inline void throw_errno(const char* call) {
  throw std::system_error(errno, std::generic_category(), call);
}

// Our descriptors stay above the standard streams. A program that runs with one of those closed
// would otherwise print into one of our files.
constexpr int kLowestDescriptor = 3;

// Owns a descriptor, and closes it only in the process that opened it: a forked child may have
// closed what it inherited, and opened something else under the same number.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd), opener_(getpid()) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()), opener_(other.opener_) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(opener_, other.opener_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0 && opener_ == getpid()) ::close(fd_);
  }

  static Descriptor duplicate(int fd) {
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, kLowestDescriptor);
    if (copy < 0) throw_errno("dup");
    return Descriptor(copy);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
  pid_t opener_;
};

// Creates an anonymous file that can be sealed, and that exec() closes. On failure the descriptor
// is -1 and errno is set. This and seal() spell out the kernel's numbers, because glibc before 2.27
// does not name them.
inline Descriptor memory_file(const char* name) {
  constexpr unsigned kCloseOnExec = 1, kAllowSealing = 2;
  Descriptor file(static_cast<int>(syscall(SYS_memfd_create, name, kCloseOnExec | kAllowSealing)));
  if (file.get() < 0 || file.get() >= kLowestDescriptor) return file;
  return Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, kLowestDescriptor));
}

// Fixes a memory file's size and contents for good. On failure, returns false and sets errno.
inline bool seal(int fd) {
  constexpr int kAddSeals = 1033, kShrink = 2, kGrow = 4, kWrite = 8;
  return fcntl(fd, kAddSeals, kShrink | kGrow | kWrite) == 0;
}

// Allocates a file's pages now, so that no later write to them can raise SIGBUS. On failure,
// returns false and sets errno.
inline bool reserve_pages(int fd, uint64_t offset, uint64_t size) {
  int error;
  do {
    error = posix_fallocate(fd, static_cast<off_t>(offset), static_cast<off_t>(size));
  } while (error == EINTR);
  errno = error;
  return error == 0;
}

}  // namespace feedline
