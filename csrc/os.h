// Owners of descriptors and mappings.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

namespace feedline {

constexpr uint64_t kPageBytes = 4 << 10;
constexpr uint64_t kHugePageBytes = 2 << 20;
constexpr uint64_t kAlignment = 64;

constexpr uint64_t round_down(uint64_t value, uint64_t step) { return value / step * step; }
constexpr uint64_t round_up(uint64_t value, uint64_t step) {
  return round_down(value + step - 1, step);
}

[[noreturn]] inline void throw_errno(const char* call) {
  throw std::system_error(errno, std::generic_category(), call);
}

// A program that runs with a standard stream closed would otherwise print into one of our files.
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

// An anonymous file that can be sealed, and that exec() closes. On failure it is -1, and errno is
// set. This and seal() spell out the kernel's numbers, which glibc before 2.27 does not name.
inline Descriptor memory_file(const char* name) {
  constexpr unsigned kCloseOnExec = 1, kAllowSealing = 2;
  Descriptor file(static_cast<int>(syscall(SYS_memfd_create, name, kCloseOnExec | kAllowSealing)));
  if (file.get() < 0 || file.get() >= kLowestDescriptor) return file;
  return Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, kLowestDescriptor));
}

// Fixes a memory file's size and contents for good. False sets errno.
inline bool seal(int fd) {
  constexpr int kAddSeals = 1033, kShrink = 2, kGrow = 4, kWrite = 8;
  return fcntl(fd, kAddSeals, kShrink | kGrow | kWrite) == 0;
}

// Allocates a file's pages now, so that no later store can raise SIGBUS. False sets errno.
inline bool reserve_pages(int fd, uint64_t offset, uint64_t size) {
  int error;
  do {
    error = posix_fallocate(fd, static_cast<off_t>(offset), static_cast<off_t>(size));
  } while (error == EINTR);
  errno = error;
  return error == 0;
}

// A shared, writable view of a file, placed so that huge pages can back it.
class Mapping {
 public:
  Mapping(int fd, uint64_t size) : size_(size), span_(size + kHugePageBytes) {
    start_ = mmap(nullptr, span_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start_ == MAP_FAILED) throw_errno("mmap");
    data_ = reinterpret_cast<char*>(round_up(reinterpret_cast<uintptr_t>(start_), kHugePageBytes));
    if (mmap(data_, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
      munmap(start_, span_);
      throw_errno("mmap");
    }
    // A core dump would read, and so allocate, every page that the file lacks.
    madvise(data_, size, MADV_DONTDUMP);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(start_, span_); }

  char* data() const { return data_; }
  uint64_t size() const { return size_; }

 private:
  uint64_t size_, span_;
  void* start_;
  char* data_;
};

}  // namespace feedline
