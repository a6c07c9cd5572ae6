// Default collation, one sample at a time, so that each is copied while it is still in the cache.
#pragma once

#include <optional>
#include <vector>

#include "batch/memory.h"
#include "batch/tensor_reader.h"

namespace feedline {

// The Python half of collation: the attributes of a feedline.model.fields.Rules, looked up once.
struct Rules {
  explicit Rules(py::handle rules)
      : normalise(rules.attr("normalise")),
        snapshot(rules.attr("snapshot")),
        join(rules.attr("join")),
        mismatch(rules.attr("mismatch")),
        too_deep(rules.attr("too_deep")),
        is_dense(rules.attr("is_dense")),
        to_dlpack(rules.attr("to_dlpack")),
        device_array(rules.attr("device_array")) {}

  py::object normalise, snapshot, join, mismatch, too_deep, is_dense, to_dlpack, device_array;
};

// Builds one batch from at most `capacity` samples.
//
// The first sample fixes a tree of dicts and lists, whose leaves are the batch's columns. While a
// column's values have the first one's dtype and shape, they are stacked into one array as they
// arrive. Other values are gathered in a list, and at the end the Rules join them or say why they
// cannot. Either way a value is copied before add() returns, because the dataset may refill its
// buffers for the next sample.
class Collator {
 public:
  Collator(const Rules& rules, const Memory& memory, npy_intp capacity)
      : rules_(rules), memory_(memory), capacity_(capacity) {}

  void add(py::handle sample);
  py::object finish();

 private:
  enum class Kind { kDict, kList, kArray, kScalar, kInt, kFloat, kBool, kGathered };
  // One place in the tree: a container with children, or a column.
  struct Node {
    Kind kind = Kind::kGathered;
    py::object key;
    std::vector<Node> children;
    py::object stacked;  // an array that holds the column's first `rows` values
    npy_intp rows = 0;
    size_t row_bytes = 0;
    py::object value_type;               // the type of a kScalar column's numpy scalars
    std::optional<TensorReader> reader;  // set if the column holds small tensors
    py::object gathered;                 // copies of the values after the stacked ones
  };

  py::object normalised(py::handle value) const;
  void plan(Node& node, py::handle value);
  void plan_column(Node& node, py::handle value);
  void add(Node& node, py::handle value);
  bool add_children(Node& node, py::handle value);
  bool stack(Node& node, py::handle value);
  void gather(Node& node, py::handle value);
  py::object finish(Node& node);
  py::list path() const;

  const Rules& rules_;
  const Memory& memory_;
  npy_intp capacity_, count_ = 0;
  Node root_;
  std::vector<py::handle> trail_;  // the keys from the root to the current node, for errors
};

}  // namespace feedline
