// Takes a nested batch apart into its structure and three flat lists, and puts it together again.
//
// The structure is a string of operations in prefix order. It holds no values, so no value can be
// mistaken for structure. Each leaf goes to one of the lists:
// - arrays: numpy arrays whose bytes are their values, and DeviceArrays;
// - atoms: None and plain numbers, strings and bytes, which always pickle;
// - objects: all other leaves.
#pragma once

#include "batch/python.h"

namespace feedline {

// Returns (structure, arrays, atoms, objects). `rules` is a feedline.model.fields.Rules.
py::tuple flatten(py::handle batch, py::handle rules);

// Rebuilds the batch that flatten() took apart, except that its tuples have become lists.
py::object restore(const py::bytes& structure, const py::list& arrays, const py::list& atoms,
                   const py::list& objects);

}  // namespace feedline
