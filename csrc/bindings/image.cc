// Declares feedline._image to Python. Code here only converts arguments and results and releases
// the GIL; the work belongs in csrc/image. python/feedline/_image.pyi gives the types.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string_view>

#include "image/arrow.h"
#include "image/geometry.h"
#include "image/jpeg.h"

namespace py = pybind11;

namespace feedline {
namespace {

// Less work than this is done sooner than another thread could take the GIL.
constexpr int64_t kPixelsWorthTheGil = 96 * 96;

// Releases the GIL while `work` runs. If the interpreter is ending, taking the GIL back ends the
// thread by unwinding, which would abort the process if it began in a destructor.
template <typename Work>
auto without_gil(Work work) {
  PyThreadState* thread = PyEval_SaveThread();
  std::optional<decltype(work())> result;
  std::exception_ptr error;
  try {
    result.emplace(work());
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  PyEval_RestoreThread(thread);
  if (error) std::rethrow_exception(error);
  return std::move(*result);
}

Pixels pixels_of(const py::array& array, int left, int top) {
  const bool grey = array.ndim() == 2;
  if (array.itemsize() != 1 || array.size() == 0 || !(grey || array.ndim() == 3) ||
      (!grey && array.shape(2) > 4) || std::max(array.shape(0), array.shape(1)) > 1 << 28) {
    throw std::invalid_argument("not an image of 1 to 4 bytes a pixel");
  }
  auto* data = static_cast<const uint8_t*>(array.data());
  const uint8_t* last = data;
  for (int axis = 0; axis < array.ndim(); ++axis) {
    last += std::max<ptrdiff_t>(array.strides(axis) * (array.shape(axis) - 1), 0);
  }
  return {data,
          {left, top, static_cast<int>(array.shape(1)), static_cast<int>(array.shape(0))},
          grey ? 1 : static_cast<int>(array.shape(2)),
          array.strides(0),
          array.strides(1),
          grey ? 1 : array.strides(2),
          last + 1};
}

py::array array_of(const Pixels& pixels, py::handle owner) {
  return py::array_t<uint8_t>({pixels.box.height, pixels.box.width, pixels.channels},
                              {pixels.row_step, pixels.pixel_step, pixels.channel_step},
                              pixels.data, owner);
}

void render(const Geometry& self, const py::array& source, int left, int top, const Tones* tones,
            py::array out) {
  const Pixels pixels = pixels_of(source, left, top);
  if (!tones) tones = &Tones::plain(pixels.channels);
  const int64_t area = int64_t{self.width()} * self.height();
  if (!(out.flags() & py::array::c_style) ||
      static_cast<size_t>(out.itemsize()) != tones->item_bytes() ||
      static_cast<size_t>(out.size()) != area * tones->channels()) {
    throw std::invalid_argument("the output does not fit the result");
  }
  auto* to = static_cast<uint8_t*>(out.mutable_data());
  auto work = [&] { return self.render(pixels, *tones, to), true; };
  std::max<int64_t>(area, source.size() / 4) < kPixelsWorthTheGil ? work() : without_gil(work);
}

void bind_geometry(py::module_& module) {
  py::enum_<Filter>(module, "Filter")
      .value("nearest", Filter::kNearest)
      .value("bilinear", Filter::kBilinear)
      .value("bicubic", Filter::kBicubic)
      .value("lanczos", Filter::kLanczos);
  py::enum_<Border>(module, "Border")
      .value("constant", Border::kConstant)
      .value("edge", Border::kEdge)
      .value("reflect", Border::kReflect)
      .value("symmetric", Border::kSymmetric);

  py::class_<Tones>(module, "Tones")
      .def(py::init([](std::vector<int> sources, std::string_view table, bool planar,
                       const std::vector<Tones::Formula>& guesses) {
        return Tones(std::move(sources), {table.begin(), table.end()}, planar, guesses);
      }));

  py::class_<Geometry>(module, "Geometry")
      .def(py::init<int, int>())
      .def("crop",
           [](Geometry& self, int left, int top, int width, int height) {
             self.crop({left, top, width, height});
           })
      .def("mirror", &Geometry::mirror)
      .def("flip", &Geometry::flip)
      .def("pad", &Geometry::pad)
      .def("resize", &Geometry::resize)
      .def("only_crops", &Geometry::only_crops)
      .def("needed",
           [](const Geometry& self) {
             Box box = self.needed();
             return std::tuple(box.left, box.top, box.width, box.height);
           })
      .def("render", render);

  module.def("view_arrow", [](py::capsule array, int width, int height, int channels) {
    auto pixels = arrow_pixels(*array.get_pointer<ArrowArray>(), width, height, channels);
    return pixels ? py::object(array_of(*pixels, array)) : py::none();
  });
  module.def("set_vectorised", [](bool on) { return std::exchange(use_avx2, on && has_avx2()); });
}

void bind_jpeg(py::module_& module) {
  py::class_<Jpeg>(module, "Jpeg")
      .def_property_readonly(
          "size",
          [](const Jpeg& self) { return std::pair(self.outline().width, self.outline().height); })
      .def_property_readonly("has_metadata",
                             [](const Jpeg& self) { return self.outline().has_metadata; })
      .def_property_readonly("may_be_rotated",
                             [](const Jpeg& self) { return self.outline().may_be_rotated; })
      .def("header",
           [](const Jpeg& self) {
             return py::bytes(reinterpret_cast<const char*>(self.file().data()),
                              self.outline().header_bytes);
           })
      .def("start", [](Jpeg& self) { return without_gil([&] { return self.start(); }); })
      .def("decode", [](Jpeg& self, int left, int top, int width, int height) -> py::object {
        auto decoded = without_gil([&] { return self.decode({left, top, width, height}); });
        if (!decoded) return py::none();
        auto* kept = new Bitmap(std::move(*decoded));
        py::capsule owner(kept, [](void* bitmap) { delete static_cast<Bitmap*>(bitmap); });
        const Pixels& view = kept->view();
        return py::make_tuple(array_of(view, owner), view.box.left, view.box.top);
      });

  py::class_<Libjpeg>(module, "Libjpeg")
      .def_static("linked_with", &Libjpeg::linked_with)
      .def("parse",
           [](const Libjpeg& self, std::string_view file) {
             return Jpeg::open(self, {file.data(), file.size()});
           })
      .def("open", [](const Libjpeg& self, const std::string& path) {
        return without_gil([&] {
          bool is_name = path.find('\0') == path.npos;
          auto file = is_name ? FileBytes::read(path.c_str()) : std::nullopt;
          return file ? Jpeg::open(self, std::move(*file)) : nullptr;
        });
      });
}

}  // namespace
}  // namespace feedline

PYBIND11_MODULE(_image, module) {
  feedline::bind_geometry(module);
  feedline::bind_jpeg(module);
  // pybind11 looks up numpy under a lock on first use, which a fork must not interrupt.
  py::array_t<uint8_t>(0);
}
