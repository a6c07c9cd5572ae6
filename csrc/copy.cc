#include "copy.h"

#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline {
namespace {

#if defined(__x86_64__)
constexpr size_t kLineBytes = 64;
constexpr size_t kStreamedPieceBytes = 4 << 10;
constexpr size_t kStreamedWholeBytes = 4 << 20;

__attribute__((target("avx2"))) void stream(char* to, const char* from, size_t bytes) {
  size_t at = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
  std::memcpy(to, from, at);
  for (; at + kLineBytes <= bytes; at += kLineBytes) {
    auto* source = reinterpret_cast<const __m256i*>(from + at);
    auto* target = reinterpret_cast<__m256i*>(to + at);
    __m256i low = _mm256_loadu_si256(source), high = _mm256_loadu_si256(source + 1);
    _mm256_stream_si256(target, low);
    _mm256_stream_si256(target + 1, high);
  }
  std::memcpy(to + at, from + at, bytes - at);
  _mm_sfence();  // streamed stores are not ordered by the release that publishes the batch
}
#endif

}  // namespace

void copy_piece(char* to, const char* from, size_t bytes, [[maybe_unused]] size_t whole_bytes) {
#if defined(__x86_64__)
  if (bytes >= kStreamedPieceBytes && whole_bytes >= kStreamedWholeBytes &&
      __builtin_cpu_supports("avx2")) {
    return stream(to, from, bytes);
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace feedline
