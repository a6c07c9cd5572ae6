// Hands a flattened batch's arrays to the training loop, and copies only those that cannot be given
// away as they are.
#pragma once

#include <memory>
#include <utility>

#include "arena/lane.h"
#include "batch/memory.h"

namespace feedline {

// Makes each array in the list one that `memory` built and that nothing else refers to, by copying
// those that are not. The dataset then cannot change the batch.
void adopt(py::list arrays, const Memory& memory);

// The manifest, whose bytes describe each array of a batch, and the dtypes that are not numbers.
using Ticket = std::pair<py::bytes, py::list>;

// In a worker process: hands the arrays over to the training process, and empties the list. Raises
// OSError, and changes nothing, when shared memory cannot be reserved.
Ticket pack(py::list arrays, const Memory& memory);

// In the training process: returns the arrays that pack() described. Large ones are views of
// `lane`, and small ones are copied from the manifest into `memory`.
py::list unpack(const std::shared_ptr<Lane>& lane, const Memory& memory, const Ticket& ticket);

}  // namespace feedline
