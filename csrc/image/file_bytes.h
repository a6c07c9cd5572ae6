// The contents of a file, in memory.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>

namespace feedline {

// Owns the bytes, and zeros after them. libjpeg-turbo decodes more slowly when less than a few
// kilobytes of its input remain, so it is given the zeros too.
class FileBytes {
 public:
  static constexpr size_t kZeros = 4096;

  FileBytes(const void* bytes, size_t size) : FileBytes(size) { std::memcpy(data(), bytes, size); }

  // Nothing unless it is a regular file that one call reads whole.
  static std::optional<FileBytes> read(const char* path) {
    struct Open {
      int fd;
      ~Open() { fd < 0 || close(fd); }
    } file{open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status;
    if (file.fd < 0 || fstat(file.fd, &status) != 0 || !S_ISREG(status.st_mode)) return {};
    FileBytes bytes(status.st_size);
    if (::read(file.fd, bytes.data(), bytes.size()) != status.st_size) return {};
    return bytes;
  }

  uint8_t* data() const { return bytes_.get(); }
  size_t size() const { return size_; }

 private:
  explicit FileBytes(size_t size) : bytes_(new uint8_t[size + kZeros]), size_(size) {
    std::memset(data() + size, 0, kZeros);
  }

  std::unique_ptr<uint8_t[]> bytes_;
  size_t size_;
};

}  // namespace feedline
