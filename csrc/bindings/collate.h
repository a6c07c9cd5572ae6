// Default collation, one sample at a time, so that each is copied while it is still in the cache.
//
// The first sample fixes the tree. A column whose values all have its dtype and shape is stacked
// as they arrive; any other column is gathered, and Python's rules join it or say why they cannot.
#pragma once

#include <vector>

#include "memory.h"

namespace feedline {

// The Python half of collation: the methods of feedline.fields.Rules.
struct Rules {
  explicit Rules(py::handle rules)
      : normalise(rules.attr("normalise")),
        join(rules.attr("join")),
        mismatch(rules.attr("mismatch")),
        too_deep(rules.attr("too_deep")) {}

  py::object normalise, join, mismatch, too_deep;
};

class Collator {
 public:
  Collator(const Rules& rules, const Memory& memory, npy_intp capacity)
      : rules_(rules), memory_(memory), capacity_(capacity) {}

  void add(py::handle sample);
  py::object finish();

 private:
  enum class Kind { kDict, kList, kArray, kScalar, kInt, kFloat, kBool, kGathered };
  struct Node {
    Kind kind = Kind::kGathered;
    py::object key;
    std::vector<Node> children;
    py::object stacked;  // the first `rows` values
    npy_intp rows = 0;
    size_t row_bytes = 0;
    py::object value_type;  // of numpy scalars, or of small tensors
    py::object gathered;    // the values after those
  };

  py::object normalised(py::handle value) const;
  void plan(Node& node, py::handle value);
  void plan_column(Node& node, py::handle value);
  void add(Node& node, py::handle value);
  bool add_children(Node& node, py::handle value);
  bool stack(Node& node, py::handle value);
  static void gather(Node& node, py::handle value);
  py::object finish(Node& node);
  py::list path() const;

  const Rules& rules_;
  const Memory& memory_;
  npy_intp capacity_, count_ = 0;
  Node root_;
  std::vector<py::handle> trail_;
};

}  // namespace feedline
