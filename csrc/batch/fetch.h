// The loop that runs for every sample.
#pragma once

#include <memory>

#include "batch/collate.h"
#include "ipc/status.h"

namespace feedline {

// Fetches the samples of one batch at a time. If it `collates`, each goes to a Collator at once;
// otherwise the batch is the list of samples. Before each sample it writes the position to the
// Status, so that a crash or a hang can be traced to that sample. Both ways of fetching return
// (batch, its number of samples, seconds in the dataset, (seconds, position) of each slow sample).
// A cancelled batch is None.
class Fetcher {
 public:
  Fetcher(std::shared_ptr<Status> status, py::object memory, py::handle rules, bool collates);

  // Makes a batch of dataset[index] for each index. An exception goes to `on_error(position,
  // error)`, which returns to skip the sample, or raises. It is None if every sample was skipped.
  py::object fetch(py::handle dataset, const py::list& indices, py::handle on_error);

  // Makes a batch of up to `size` items from a stream that has given `start` items so far. It is
  // None if the stream ends with fewer than `least`.
  py::object take(const py::iterator& stream, npy_intp start, npy_intp size, npy_intp least);

  double slow_seconds = 0;               // samples that take longer are listed as slow
  py::object on_pause = py::none();      // called between samples while the status wants a pause
  py::object after_sample = py::none();  // if not None, called after each sample

 private:
  // `next(position, sample)` returns false at the end, and leaves `sample` null to skip one.
  template <class Next>
  py::object run(npy_intp start, npy_intp size, npy_intp least, Next next);

  std::shared_ptr<Status> status_;
  py::object memory_owner_;
  const Memory& memory_;
  Rules rules_;
  bool collates_, precise_ = true, lends_rows_ = true;
  double tick_seconds_, dataset_share_ = 1;
  uint64_t runs_ = 0;
};

}  // namespace feedline
