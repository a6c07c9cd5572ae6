#include "arena/copy.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline {
namespace {

#if defined(__x86_64__)
constexpr size_t kLineBytes = 64;
constexpr size_t kStreamedPieceBytes = 16 << 10;
constexpr size_t kStreamedWholeBytes = 2 << 20;
// Zeros are written over soon after, so fewer than this are better left in the cache.
constexpr size_t kStreamedZerosBytes = 4 << 20;

// Copies with streaming stores. They bypass the cache, which saves reading the destination first.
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
  // The atomic store that publishes the batch does not order streaming stores, so a fence must.
  _mm_sfence();
}

__attribute__((target("avx2"))) void stream_zeros(char* to, size_t bytes) {
  size_t at = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
  std::memset(to, 0, at);
  for (; at + sizeof(__m256i) <= bytes; at += sizeof(__m256i)) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at), _mm256_setzero_si256());
  }
  std::memset(to + at, 0, bytes - at);
  _mm_sfence();
}

// Writes with the C library or with streaming stores, whichever was quicker when last measured.
// Either can be twice as quick as the other, depending on the processor and on how much of the
// arena its cache holds.
//
// A lap is kLapBytes of writing. Each method is tried for kTrialLaps, the winner runs until
// kRaceLaps have passed, and then the race starts again.
class Race {
 public:
  // `write(streams)` writes so many bytes.
  template <class Write>
  void run(size_t bytes, Write write) {
    size_t lap = written_ / kLapBytes;
    bool trial = lap < 2 * kTrialLaps;
    bool streams = trial ? lap >= kTrialLaps : trials_[1].rate() > trials_[0].rate();
    auto started = std::chrono::steady_clock::now();
    write(streams);
    if (trial && lap % kTrialLaps > 0) {  // a trial's first lap only settles the cache
      trials_[streams].bytes += bytes;
      trials_[streams].time += std::chrono::steady_clock::now() - started;
    }
    written_ += std::min(bytes, kLapBytes);  // so that a huge write skips no lap
    if (written_ > kRaceLaps * kLapBytes) *this = {};
  }

 private:
  static constexpr size_t kLapBytes = 32 << 20, kTrialLaps = 3, kRaceLaps = 100;

  struct Trial {
    size_t bytes = 0;
    std::chrono::duration<double> time{1e-9};
    double rate() const { return static_cast<double>(bytes) / time.count(); }
  };

  size_t written_ = 0;
  Trial trials_[2];
};
#endif

}  // namespace

void copy_piece(char* to, const char* from, size_t bytes, [[maybe_unused]] size_t whole_bytes) {
#if defined(__x86_64__)
  if (bytes >= kStreamedPieceBytes && whole_bytes >= kStreamedWholeBytes &&
      __builtin_cpu_supports("avx2")) {
    thread_local Race race;
    return race.run(bytes, [&](bool streams) {
      streams ? stream(to, from, bytes) : void(std::memcpy(to, from, bytes));
    });
  }
#endif
  std::memcpy(to, from, bytes);
}

void* fill_with_zeros(void* to, size_t bytes) {
#if defined(__x86_64__)
  if (bytes >= kStreamedZerosBytes && __builtin_cpu_supports("avx2")) {
    thread_local Race race;
    race.run(bytes, [&](bool streams) {
      streams ? stream_zeros(static_cast<char*>(to), bytes) : void(std::memset(to, 0, bytes));
    });
    return to;
  }
#endif
  return std::memset(to, 0, bytes);
}

}  // namespace feedline
