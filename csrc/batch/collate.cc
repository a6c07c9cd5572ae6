#include "batch/collate.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace feedline {
namespace {

// Only tensors below this size go through a TensorReader. Larger ones are viewed as arrays, because
// copy_values() can release the GIL and bypass the cache.
constexpr size_t kSmallTensorBytes = 64 << 10;

thread_local Collator* current_collator;

// Keeps a key on the trail for as long as the collator is inside that child.
class Step {
 public:
  Step(std::vector<py::handle>& trail, py::handle key) : trail_(trail) { trail.push_back(key); }
  ~Step() { trail_.pop_back(); }

 private:
  std::vector<py::handle>& trail_;
};

template <class Value>
bool store(char* row, Value value) {
  std::memcpy(row, &value, sizeof value);
  return true;
}

bool fits_row(PyArrayObject* value, PyArrayObject* stacked) {
  int ndim = PyArray_NDIM(value);
  if (ndim + 1 != PyArray_NDIM(stacked)) return false;
  for (int axis = 0; axis < ndim; ++axis) {  // std::equal would call memcmp(), which takes longer
    if (PyArray_DIM(value, axis) != PyArray_DIM(stacked, axis + 1)) return false;
  }
  PyArray_Descr *dtype = PyArray_DESCR(value), *wanted = PyArray_DESCR(stacked);
  return dtype == wanted || (is_flat(dtype) && PyArray_EquivTypes(as_dtype(native(dtype)), wanted));
}

// Samples mostly have the same keys in the same order, so this tries the entry at `place` before it
// looks the key up. It moves `place` on, and returns null if the key is missing.
PyObject* value_of(PyObject* dict, py::handle key, Py_ssize_t& place) {
  PyObject *next_key, *value;
  if (PyDict_Next(dict, &place, &next_key, &value) && next_key == key.ptr()) return value;
  return PyDict_GetItem(dict, key.ptr());
}

// A mapping such as a defaultdict answers for keys that it does not list. Stock asks it for each key
// of the first sample, so its plain `copy` gets those too.
void ask_for_key(py::handle mapping, py::handle copy, py::handle key) {
  if (PyDict_GetItem(copy.ptr(), key.ptr())) return;
  auto value = py::reinterpret_steal<py::object>(PyObject_GetItem(mapping.ptr(), key.ptr()));
  if (!value && PyErr_ExceptionMatches(PyExc_KeyError)) return PyErr_Clear();
  if (!value || PyDict_SetItem(copy.ptr(), key.ptr(), value.ptr()) < 0) {
    throw py::error_already_set();
  }
}

bool is_next_row(py::handle value, py::handle stacked, npy_intp row) {
  PyArrayObject* array = as_array(value);
  return PyArray_Check(value.ptr()) && PyArray_IS_C_CONTIGUOUS(array) &&
         PyArray_DATA(array) == PyArray_GETPTR1(as_array(stacked), row) &&
         PyArray_ISNOTSWAPPED(array) && fits_row(array, as_array(stacked));
}

}  // namespace

Collator::Collator(const Rules& rules, const Memory& memory, npy_intp capacity, bool& lends_rows)
    : rules_(rules),
      memory_(memory),
      capacity_(capacity),
      lends_rows_(lends_rows),
      outer_(std::exchange(current_collator, this)) {}

Collator::~Collator() { current_collator = outer_; }

py::object Collator::empty_sample(const py::sequence& sizes, py::handle type) {
  std::vector<npy_intp> shape;
  for (py::handle size : sizes) shape.push_back(size.cast<npy_intp>());
  PyArray_Descr* converted = nullptr;
  if (!PyArray_DescrConverter(type.ptr(), &converted)) throw py::error_already_set();
  auto dtype = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(converted));
  if (current_collator && current_collator->lends_rows_) {
    if (py::object row = current_collator->lend_row(converted, shape)) return row;
  }
  return checked([&] {
    return PyArray_Empty(static_cast<int>(shape.size()), shape.data(), as_dtype(dtype.release()),
                         0);
  });
}

void Collator::list_large_columns(Node& node) {
  if (node.row_bytes >= kSharedArrayBytes) large_columns_.push_back(&node);
  for (Node& child : node.children) list_large_columns(child);
}

py::object Collator::lend_row(PyArray_Descr* dtype, const std::vector<npy_intp>& shape) {
  for (Node* node : large_columns_) {
    PyArrayObject* stacked = as_array(node->stacked);
    if (node->lent || node->kind != Kind::kArray || node->rows != count_ || count_ == capacity_ ||
        !PyArray_EquivTypes(dtype, PyArray_DESCR(stacked)) ||
        !std::equal(shape.begin(), shape.end(), PyArray_DIMS(stacked) + 1,
                    PyArray_DIMS(stacked) + PyArray_NDIM(stacked))) {
      continue;
    }
    node->lent = true;
    return checked([&] { return PySequence_GetItem(node->stacked.ptr(), node->rows); });
  }
  return {};
}

// Every view of a row refers to the whole column, so the column's count tells whether any is left.
void Collator::take_back_rows() {
  for (Node* node : large_columns_) {
    if (std::exchange(node->lent, false) && Py_REFCNT(node->stacked.ptr()) > 1) move_away(*node);
  }
}

void Collator::move_away(Node& node) {
  PyArrayObject* old = as_array(node.stacked);
  py::object fresh = memory_.empty(PyArray_DESCR(old), PyArray_NDIM(old), PyArray_DIMS(old));
  std::memcpy(PyArray_BYTES(as_array(fresh)), PyArray_BYTES(old),
              static_cast<size_t>(node.rows) * node.row_bytes);
  node.stacked = std::move(fresh);
  lends_rows_ = false;
}

void Collator::add(py::handle sample) {
  if (count_ == 0) {
    plan(root_, sample);
    list_large_columns(root_);
  } else {
    add(root_, sample);
  }
  ++count_;
}

py::object Collator::finish() {
  take_back_rows();  // a stream may have asked for one before it ended
  large_columns_.clear();
  return finish(root_);
}

py::object Collator::normalised(py::handle value) const {
  PyObject* object = value.ptr();
  bool known = PyDict_CheckExact(object) || is_list_or_tuple(value) || PyUnicode_Check(object) ||
               PyLong_Check(object) || PyFloat_CheckExact(object) || PyArray_Check(object) ||
               PyBytes_Check(object) || value.is_none() || PyArray_IsScalar(object, Generic);
  return known ? borrow(value) : call(rules_.normalise, value);
}

void Collator::plan(Node& node, py::handle raw) {
  if (trail_.size() > kMaxDepth) call(rules_.too_deep, path());
  py::object value = normalised(raw);
  auto plan_child = [&](py::object key, py::handle item) {
    Node& child = node.children.emplace_back();
    child.key = std::move(key);
    Step step(trail_, child.key);
    plan(child, borrow(item));
  };
  if (PyDict_CheckExact(value.ptr())) {
    node.kind = Kind::kDict;
    for (auto [key, item] : py::reinterpret_borrow<py::dict>(value)) plan_child(borrow(key), item);
  } else if (is_list_or_tuple(value)) {
    node.kind = Kind::kList;
    node.children.reserve(static_cast<size_t>(PySequence_Fast_GET_SIZE(value.ptr())));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value.ptr()); ++i) {
      plan_child(py::int_(i), PySequence_Fast_GET_ITEM(value.ptr(), i));
    }
  } else {
    plan_column(node, value);
    add(node, value);
    bool small = node.row_bytes > 0 && node.row_bytes < kSmallTensorBytes;
    if (node.kind == Kind::kArray && small && !value.is(raw)) {
      node.reader.emplace(raw, rules_.is_dense, rules_.to_dlpack);
    }
  }
}

void Collator::plan_column(Node& node, py::handle value) {
  PyObject* object = value.ptr();
  std::vector<npy_intp> shape{capacity_};
  py::object dtype;
  auto use = [&](Kind kind, int type) {
    node.kind = kind;
    dtype = checked([&] { return PyArray_DescrFromType(type); });
  };
  if (PyArray_Check(object) && is_flat(PyArray_DESCR(as_array(value)))) {
    PyArrayObject* array = as_array(value);
    node.kind = Kind::kArray;
    dtype = borrow(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
    shape.insert(shape.end(), PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  } else if (PyLong_CheckExact(object)) {
    use(Kind::kInt, NPY_INT64);
  } else if (PyFloat_CheckExact(object)) {
    use(Kind::kFloat, NPY_FLOAT64);
  } else if (PyBool_Check(object)) {
    use(Kind::kBool, NPY_BOOL);
  } else if (PyArray_CheckAnyScalarExact(object) &&
             (PyArray_IsScalar(object, Number) || PyArray_IsScalar(object, Bool)) &&
             !PyArray_IsScalar(object, Timedelta)) {  // its type does not tell its unit
    node.kind = Kind::kScalar;
    node.value_type = py::type::of(value);
    dtype = checked([&] { return PyArray_DescrFromScalar(object); });
  } else {
    return;
  }
  node.stacked = memory_.empty(as_dtype(dtype), static_cast<int>(shape.size()), shape.data());
  node.row_bytes = static_cast<size_t>(PyArray_NBYTES(as_array(node.stacked)) / capacity_);
}

void Collator::add(Node& node, py::handle raw) {
  bool container = node.kind == Kind::kDict || node.kind == Kind::kList;
  if (container ? add_children(node, raw) : stack(node, raw)) return;
  py::object value = normalised(raw);
  if (container) {
    if (py::isinstance(value, rules_.device_array)) value = call(value.attr("download"));
    if (node.kind == Kind::kList && PyArray_Check(value.ptr()) && PyArray_NDIM(as_array(value))) {
      value = checked([&] { return PySequence_List(value.ptr()); });
    }
    if (node.kind == Kind::kDict && !value.is(raw) && PyDict_CheckExact(value.ptr())) {
      for (const Node& child : node.children) ask_for_key(raw, value, child.key);
    }
    // A failed attempt may have added some children, so the same value is never tried twice.
    if (!value.is(raw) && add_children(node, value)) return;
    py::list keys;
    for (const Node& child : node.children) keys.append(child.key);
    call(rules_.mismatch, path(), py::bool_(node.kind == Kind::kDict), keys, value,
         py::int_(count_));
  } else if (value.is(raw) || !stack(node, value)) {
    gather(node, value);
  }
}

void Collator::gather(Node& node, py::handle value) {
  if (!node.gathered) node.gathered = py::list();
  node.kind = Kind::kGathered;
  PyObject* object = value.ptr();
  bool immutable = PyUnicode_Check(object) || PyBytes_Check(object) || PyLong_Check(object) ||
                   PyFloat_Check(object) || value.is_none() || PyArray_IsScalar(object, Number);
  py::object copy = immutable ? borrow(value) : call(rules_.snapshot, path(), value);
  if (PyList_Append(node.gathered.ptr(), copy.ptr()) < 0) throw py::error_already_set();
}

bool Collator::add_children(Node& node, py::handle value) {
  PyObject* object = value.ptr();
  auto count = static_cast<Py_ssize_t>(node.children.size());
  bool dict = node.kind == Kind::kDict;
  if (dict ? !PyDict_CheckExact(object) || PyDict_GET_SIZE(object) != count
           : !is_list_or_tuple(value)) {
    return false;
  }
  for (Py_ssize_t i = 0, place = 0; i < count; ++i) {
    // The size is checked each time, because Python code that ran for an earlier item may have
    // resized the list.
    if (!dict && PySequence_Fast_GET_SIZE(object) != count) return false;
    Node& child = node.children[static_cast<size_t>(i)];
    PyObject* item =
        dict ? value_of(object, child.key, place) : PySequence_Fast_GET_ITEM(object, i);
    if (!item) return false;
    Step step(trail_, child.key);
    add(child, borrow(item));
  }
  return dict || PySequence_Fast_GET_SIZE(object) == count;
}

bool Collator::stack(Node& node, py::handle value) {
  if (node.kind == Kind::kGathered || node.rows == capacity_) return false;
  PyObject* object = value.ptr();
  if (node.lent && Py_REFCNT(node.stacked.ptr()) > 1) {
    if (Py_REFCNT(node.stacked.ptr()) == 2 && is_next_row(value, node.stacked, node.rows)) {
      ++node.rows;
      return true;
    }
    move_away(node);
  }
  PyArrayObject* stacked = as_array(node.stacked);
  char* row = PyArray_BYTES(stacked) + static_cast<size_t>(node.rows) * node.row_bytes;
  bool stored = false;
  if (node.reader && !PyArray_Check(object)) {
    stored = node.reader->read(value, stacked, row, node.row_bytes);
  } else if (node.kind == Kind::kArray) {
    stored = PyArray_Check(object) && fits_row(as_array(value), stacked);
    size_t whole_bytes = node.row_bytes * static_cast<size_t>(capacity_);
    if (stored) copy_values(row, PyArray_DESCR(stacked), value, whole_bytes);
  } else if (node.kind == Kind::kInt) {
    int overflow = 0;
    stored = PyLong_CheckExact(object) &&
             store<int64_t>(row, PyLong_AsLongLongAndOverflow(object, &overflow)) && !overflow;
  } else if (node.kind == Kind::kFloat) {
    stored = PyFloat_CheckExact(object) && store(row, PyFloat_AS_DOUBLE(object));
  } else if (node.kind == Kind::kBool) {
    stored = PyBool_Check(object) && store<npy_bool>(row, object == Py_True);
  } else {
    stored = py::type::handle_of(value).is(node.value_type);
    if (stored) PyArray_ScalarAsCtype(object, row);
  }
  node.rows += stored;
  return stored;
}

py::object Collator::finish(Node& node) {
  if (node.kind == Kind::kDict || node.kind == Kind::kList) {
    py::list values;
    for (Node& child : node.children) {
      Step step(trail_, child.key);
      values.append(finish(child));
    }
    if (node.kind == Kind::kList) return values;
    py::dict named;
    for (size_t i = 0; i < values.size(); ++i) named[node.children[i].key] = values[i];
    return named;
  }
  py::object stacked = std::move(node.stacked);
  if (stacked && node.rows < capacity_) stacked = stacked[py::slice(0, node.rows, 1)];
  if (node.kind != Kind::kGathered) return stacked;
  return call(rules_.join, path(), stacked ? stacked : py::tuple(), node.gathered);
}

py::list Collator::path() const {
  py::list keys;
  for (py::handle key : trail_) keys.append(key);
  return keys;
}

}  // namespace feedline
