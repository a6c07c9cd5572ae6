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
//
// Code that makes a sample can save that copy, by asking empty_sample() for the array to fill.
class Collator {
 public:
  // `lends_rows` becomes false once a dataset has done more with a lent row than to return it.
  Collator(const Rules& rules, const Memory& memory, npy_intp capacity, bool& lends_rows);
  Collator(const Collator&) = delete;
  Collator& operator=(const Collator&) = delete;
  ~Collator();

  void add(py::handle sample);
  // To be called after each sample, once the caller has let go of it.
  void take_back_rows();
  py::object finish();

  // An uninitialised, C-contiguous array. While this thread collates, it is the next row of a
  // column of that shape and type. It is as safe to keep or change as any other array: a column
  // whose row is still referred to moves to new memory.
  static py::object empty_sample(const py::sequence& shape, py::handle dtype);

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
    bool lent = false;                   // the current sample has been given the next row
    py::object gathered;                 // copies of the values after the stacked ones
  };

  py::object normalised(py::handle value) const;
  void plan(Node& node, py::handle value);
  void plan_column(Node& node, py::handle value);
  void add(Node& node, py::handle value);
  bool add_children(Node& node, py::handle value);
  bool stack(Node& node, py::handle value);
  void list_large_columns(Node& node);
  py::object lend_row(PyArray_Descr* dtype, const std::vector<npy_intp>& shape);
  void move_away(Node& node);
  void gather(Node& node, py::handle value);
  py::object finish(Node& node);
  py::list path() const;

  const Rules& rules_;
  const Memory& memory_;
  npy_intp capacity_, count_ = 0;
  Node root_;
  std::vector<Node*> large_columns_;  // those whose rows are worth lending
  bool& lends_rows_;
  Collator* outer_;                // the one that this thread had before
  std::vector<py::handle> trail_;  // the keys from the root to the current node, for errors
};

}  // namespace feedline
