#include "batch/flatten.h"

#include <cstring>
#include <string>
#include <vector>

#include "batch/arrays.h"

namespace feedline {
namespace {

enum Operation : char { kList, kDict, kArray, kAtom, kObject };

bool is_atom(PyObject* value) {
  return PyUnicode_CheckExact(value) || PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
         PyBytes_CheckExact(value) || PyBool_Check(value) || value == Py_None;
}

// Whether the value is a numeric array that the rules need not see. They must see uint16, because
// frameworks store other types, such as bfloat16, in it.
bool is_plain_array(PyObject* value) {
  if (!PyArray_Check(value)) return false;
  int type = PyArray_TYPE(as_array(value));
  return PyTypeNum_ISNUMBER(type) && type != NPY_UINT16;
}

// Walks one batch, and writes its structure and lists of leaves in the order that Restorer reads.
class Flattener {
 public:
  explicit Flattener(py::handle rules) : rules_(rules) {}

  py::tuple run(py::handle batch) {
    add(batch);
    return py::make_tuple(py::bytes(structure_), arrays_, atoms_, objects_);
  }

 private:
  // One step of the path to a value, for errors: a dict's key or a list's index.
  struct Key {
    py::handle name;  // null in a list
    Py_ssize_t index;
  };

  void add(py::handle raw) {
    if (is_atom(raw.ptr())) return add_leaf(kAtom, atoms_, raw);
    if (is_plain_array(raw.ptr())) return add_leaf(kArray, arrays_, raw);
    if (trail_.size() > kMaxDepth) call(rules_.attr("too_deep"), path());
    py::object value = borrow(raw);
    if (!PyDict_CheckExact(raw.ptr()) && !is_list_or_tuple(raw)) {
      value = call(rules_.attr("admit"), path(), raw);
    }
    if (PyDict_CheckExact(value.ptr())) return add_dict(value);
    if (is_list_or_tuple(value)) return add_list(value);
    bool flat = PyArray_Check(value.ptr()) && is_flat(PyArray_DESCR(as_array(value)));
    flat = flat || py::isinstance(value, rules_.attr("device_array"));
    flat ? add_leaf(kArray, arrays_, value) : add_leaf(kObject, objects_, value);
  }

  // Containers are copied first: the rules run Python code, which could resize them.
  void add_dict(py::handle value) {
    py::dict items = checked([&] { return PyDict_Copy(value.ptr()); });
    add_container(kDict, items.size());
    for (auto [key, item] : items) {
      is_atom(key.ptr()) ? add_leaf(kAtom, atoms_, key) : add_leaf(kObject, objects_, key);
      add_item({key, 0}, item);
    }
  }

  void add_list(py::handle value) {
    py::tuple items = checked([&] { return PySequence_Tuple(value.ptr()); });
    add_container(kList, items.size());
    Py_ssize_t index = 0;
    for (py::handle item : items) add_item({{}, index++}, item);
  }

  void add_item(Key key, py::handle item) {
    trail_.push_back(key);
    add(item);
    trail_.pop_back();
  }

  void add_container(Operation operation, size_t size) {
    structure_ += operation;
    structure_.append(reinterpret_cast<const char*>(&size), sizeof size);
  }

  void add_leaf(Operation operation, py::list& leaves, py::handle value) {
    structure_ += operation;
    leaves.append(value);
  }

  py::list path() const {
    py::list keys;
    for (Key key : trail_) keys.append(key.name ? borrow(key.name) : py::int_(key.index));
    return keys;
  }

  py::handle rules_;
  std::string structure_;
  py::list arrays_, atoms_, objects_;
  std::vector<Key> trail_;
};

// Rebuilds one batch. It checks nothing in the structure, which must come from a Flattener.
class Restorer {
 public:
  Restorer(std::string_view structure, const py::list& arrays, const py::list& atoms,
           const py::list& objects)
      : next_(structure.data()), leaves_{&arrays, &atoms, &objects} {}

  py::object run() {
    auto operation = static_cast<Operation>(*next_++);
    if (operation >= kArray) return (*leaves_[operation - kArray])[taken_[operation - kArray]++];
    size_t size;
    std::memcpy(&size, next_, sizeof size);
    next_ += sizeof size;
    if (operation == kList) {
      py::list list(size);
      for (size_t i = 0; i < size; ++i) PyList_SET_ITEM(list.ptr(), i, run().release().ptr());
      return list;
    }
    py::dict dict;
    for (size_t i = 0; i < size; ++i) {
      py::object key = run();
      dict[key] = run();
    }
    return dict;
  }

 private:
  const char* next_;
  const py::list* leaves_[3];
  size_t taken_[3] = {};
};

}  // namespace

py::tuple flatten(py::handle batch, py::handle rules) { return Flattener(rules).run(batch); }

py::object restore(const py::bytes& structure, const py::list& arrays, const py::list& atoms,
                   const py::list& objects) {
  return Restorer(structure, arrays, atoms, objects).run();
}

}  // namespace feedline
