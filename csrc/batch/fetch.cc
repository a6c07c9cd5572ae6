#include "batch/fetch.h"

#include <time.h>

#include <algorithm>
#include <optional>

namespace feedline {
namespace {

// Samples that are quicker than this are timed by the coarse clock, which advances once per kernel
// tick. It costs a tenth as much to read, and still shows an outlier. It cannot tell the dataset's
// time from collation's, so an occasional batch is timed precisely to learn that share.
constexpr double kPreciseSampleSeconds = 5e-6;
constexpr uint64_t kBatchesPerPreciseOne = 64;
// Ticks can come late, so a coarse time counts only if it exceeds one tick by this part of a tick.
constexpr double kTickJitter = 0.5;

double seconds(timespec time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

double now(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return seconds(time);
}

}  // namespace

Fetcher::Fetcher(std::shared_ptr<Status> status, py::object memory, py::handle rules, bool collates)
    : status_(std::move(status)),
      memory_owner_(std::move(memory)),
      memory_(memory_owner_.cast<const Memory&>()),
      rules_(rules),
      collates_(collates) {
  timespec tick;
  clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
  tick_seconds_ = seconds(tick);
}

template <class Next>
py::object Fetcher::run(npy_intp start, npy_intp size, npy_intp least, Next next) {
  std::optional<Collator> collator;
  if (collates_) collator.emplace(rules_, memory_, size, lends_rows_);
  py::list samples, slow;
  npy_intp count = 0;
  double started = now(CLOCK_MONOTONIC), in_dataset = 0;
  clockid_t clock = precise_ ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE;
  double doubt = precise_ ? 0 : tick_seconds_, before = now(clock);
  for (npy_intp position = start; position < start + size; ++position) {
    if (status_->pause_wanted.load(std::memory_order_relaxed)) {
      call(on_pause);
      before = now(clock);
    }
    if (status_->cancelled.load(std::memory_order_relaxed))
      return py::make_tuple(py::none(), 0, 0, slow);
    status_->position.store(position, std::memory_order_relaxed);
    status_->phase.store(Phase::kFetch, std::memory_order_relaxed);
    py::object sample;
    if (!next(position, sample)) break;
    double fetched = now(clock), surely_took = fetched - before - doubt;
    if (surely_took > kTickJitter * doubt) {
      in_dataset += surely_took;
      if (surely_took > slow_seconds) slow.append(py::make_tuple(fetched - before, position));
    }
    if (sample) {
      status_->phase.store(Phase::kCollate, std::memory_order_relaxed);
      collator ? collator->add(sample) : samples.append(sample);
      ++count;
    }
    sample = py::object();
    if (collator) collator->take_back_rows();
    if (!after_sample.is_none()) call(borrow(after_sample));
    before = precise_ ? now(clock) : fetched;
  }
  double elapsed = now(CLOCK_MONOTONIC) - started;
  if (precise_ && elapsed > 0) dataset_share_ = in_dataset / elapsed;
  double fetch_seconds =
      in_dataset + (precise_ ? 0 : std::max(elapsed - in_dataset, 0.0) * dataset_share_);
  precise_ = elapsed > kPreciseSampleSeconds * static_cast<double>(size) ||
             ++runs_ % kBatchesPerPreciseOne == 0;
  if (count < least) return py::make_tuple(py::none(), count, fetch_seconds, slow);
  status_->phase.store(Phase::kCollate, std::memory_order_relaxed);
  py::object batch = collator ? collator->finish() : std::move(samples);
  return py::make_tuple(std::move(batch), count, fetch_seconds, slow);
}

py::object Fetcher::fetch(py::handle dataset, const py::list& indices, py::handle on_error) {
  auto size = static_cast<npy_intp>(indices.size());
  return run(0, size, 1, [&](npy_intp position, py::object& sample) {
    py::object index = indices[static_cast<size_t>(position)];
    try {
      sample = checked([&] { return PyObject_GetItem(dataset.ptr(), index.ptr()); });
    } catch (py::error_already_set& error) {
      if (on_error.is_none() || !error.matches(PyExc_Exception)) throw;
      if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
      call(on_error, py::int_(position), error.value());
    }
    return true;
  });
}

py::object Fetcher::take(const py::iterator& stream, npy_intp start, npy_intp size,
                         npy_intp least) {
  return run(start, size, least, [&](npy_intp, py::object& sample) {
    sample =
        py::reinterpret_steal<py::object>(enter_python([&] { return PyIter_Next(stream.ptr()); }));
    if (!sample && PyErr_Occurred()) throw py::error_already_set();
    return static_cast<bool>(sample);
  });
}

}  // namespace feedline
