#include "image/geometry.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "image/paint.h"

namespace feedline {
namespace {

// Keeps the sums of sides within an int.
constexpr int kLongestSide = 1 << 28;

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::invalid_argument(otherwise);
}

void require_size(int width, int height) {
  require(0 < std::min(width, height) && std::max(width, height) <= kLongestSide,
          "the image would be empty or too large");
}

// An axis lists the input row or column that each row or column of the output shows.
void keep(std::vector<int>& axis, int first, int count) {
  axis.resize(first + count);
  axis.erase(axis.begin(), axis.begin() + first);
}

void extend(std::vector<int>& axis, int before, int after, Border border) {
  const int size = static_cast<int>(axis.size());
  axis.reserve(size + before + after);
  axis.insert(axis.begin(), before, kFilled);
  axis.insert(axis.end(), after, kFilled);
  if (border == Border::kConstant) return;
  // How far inside the edge lies the pixel that is repeated at this distance outside it.
  auto depth = [border](int distance) {
    return border == Border::kEdge ? 0 : distance - (border == Border::kSymmetric);
  };
  const int first = before, last = before + size - 1;
  for (int i = 1; i <= before; ++i) axis[first - i] = axis[first + depth(i)];
  for (int i = 1; i <= after; ++i) axis[last + i] = axis[last - depth(i)];
}

void pick_nearest(std::vector<int>& axis, int size) {
  std::vector<int> picked = nearest_inputs(static_cast<int>(axis.size()), size);
  for (int& each : picked) each = axis[each];
  axis = std::move(picked);
}

// The lowest of some indices, and how many lie from there to the highest. If all are padding, any
// one pixel will do.
std::pair<int, int> span(const int* indices, int count) {
  int lowest = kLongestSide, highest = 0;
  for (int i = 0; i < count; ++i) {
    lowest = std::min(lowest, indices[i] == kFilled ? kLongestSide : indices[i]);
    highest = std::max(highest, indices[i]);
  }
  lowest = std::min(lowest, highest);
  return {lowest, highest - lowest + 1};
}

// Whether the indices are those of a plain crop: consecutive, with no padding.
bool counts_up(const int* indices, int count) {
  auto breaks = [](int one, int next) { return next != one + 1; };
  return *indices != kFilled &&
         std::adjacent_find(indices, indices + count, breaks) == indices + count;
}

}  // namespace

Geometry::Stage::Stage(int width, int height, std::optional<Resampling> first)
    : resampling(first), columns(width), rows(height) {
  std::iota(columns.begin(), columns.end(), 0);
  std::iota(rows.begin(), rows.end(), 0);
}

Box Geometry::Stage::chosen_by(const Box& part) const {
  auto [left, width] = span(&columns[part.left], part.width);
  auto [top, height] = span(&rows[part.top], part.height);
  return {left, top, width, height};
}

Box Geometry::Stage::input_of(const Box& part) const {
  return resampling ? resampling->input_of(chosen_by(part)) : chosen_by(part);
}

Geometry::Geometry(int width, int height) {
  require_size(width, height);
  stages_.emplace_back(width, height, std::nullopt);
}

void Geometry::crop(const Box& box) {
  require_size(box.width, box.height);
  require(0 <= std::min(box.left, box.top) && box.left <= width() - box.width &&
              box.top <= height() - box.height,
          "the crop leaves the image");
  keep(stages_.back().columns, box.left, box.width);
  keep(stages_.back().rows, box.top, box.height);
}

void Geometry::mirror() {
  std::reverse(stages_.back().columns.begin(), stages_.back().columns.end());
}

void Geometry::flip() { std::reverse(stages_.back().rows.begin(), stages_.back().rows.end()); }

void Geometry::pad(int left, int top, int right, int bottom, Border border, uint32_t fill) {
  auto [least, most] = std::minmax({left, top, right, bottom});
  require(0 <= least && most <= kLongestSide, "the padding is negative or too large");
  require_size(left + width() + right, top + height() + bottom);
  require(border == Border::kConstant || border == Border::kEdge ||
              (std::max(left, right) < width() && std::max(top, bottom) < height()),
          "the reflection is wider than the image");
  if (border == Border::kConstant) {
    if (stages_.back().fill.value_or(fill) != fill) {  // a stage has only one colour of padding
      stages_.emplace_back(width(), height(), std::nullopt);
    }
    stages_.back().fill = fill;
  }
  extend(stages_.back().columns, left, right, border);
  extend(stages_.back().rows, top, bottom, border);
}

void Geometry::resize(int new_width, int new_height, Filter filter, bool down_first) {
  require_size(new_width, new_height);
  if (new_width == width() && new_height == height()) return;
  if (filter == Filter::kNearest) {
    pick_nearest(stages_.back().columns, new_width);
    pick_nearest(stages_.back().rows, new_height);
    return;
  }
  Resampling resampling{{filter, width(), new_width}, {filter, height(), new_height}, down_first};
  stages_.emplace_back(new_width, new_height, resampling);
}

bool Geometry::only_crops() const {
  return stages_.size() == 1 && counts_up(stages_[0].columns.data(), width()) &&
         counts_up(stages_[0].rows.data(), height());
}

Box Geometry::needed() const {
  Box part{0, 0, width(), height()};
  for (size_t stage = stages_.size(); stage-- > 0;) part = stages_[stage].input_of(part);
  return part;
}

void Geometry::render(const Pixels& source, const Tones& tones, uint8_t* out) const {
  require(source.box.holds(needed()), "the pixels do not cover what is needed");
  require(tones.channels_read() <= source.channels, "the pixels have too few channels");
  const Stage& last = stages_.back();
  Bitmap kept;
  Pixels input = resized(stages_.size() - 1, {0, 0, width(), height()}, source, kept);
  Choice choice{last.columns.data(), last.rows.data(), width(), height(), last.fill.value_or(0)};
  paint(input, choice, tones, out, tones.row_bytes(width()));
}

Pixels Geometry::resized(size_t stage, const Box& part, const Pixels& source, Bitmap& kept) const {
  if (stage == 0) return source;
  const Stage& self = stages_[stage];
  Pixels input = output(stage - 1, self.input_of(part), source, kept);
  if (!self.resampling) return input;
  kept = self.resampling->run(input, self.chosen_by(part));
  return kept.view();
}

Pixels Geometry::output(size_t stage, const Box& part, const Pixels& source, Bitmap& kept) const {
  const Stage& self = stages_[stage];
  Pixels input = resized(stage, part, source, kept);
  Choice choice{&self.columns[part.left], &self.rows[part.top], part.width, part.height,
                self.fill.value_or(0)};
  if (input.is_packed() && counts_up(choice.columns, part.width) &&
      counts_up(choice.rows, part.height)) {  // a plain crop needs no copy
    input.data = input.at(*choice.columns, *choice.rows);
    input.box = part;
    return input;
  }
  Bitmap copy(part, input.channels, input.channels);
  paint(input, choice, Tones::plain(input.channels), copy.row(part.top), copy.view().row_step);
  kept = std::move(copy);
  return kept.view();
}

}  // namespace feedline
