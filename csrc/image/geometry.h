// A chain of crops, flips, pads and resizes that is noted first and computed later.
#pragma once

#include <optional>
#include <vector>

#include "image/resample.h"
#include "image/tones.h"

namespace feedline {

enum class Border { kConstant, kEdge, kReflect, kSymmetric };

// Works back from the result, so that no pixel is computed or asked for that the result does not
// depend on. The image is never empty. A step that does not fit it throws std::invalid_argument.
class Geometry {
 public:
  Geometry(int width, int height);

  int width() const { return static_cast<int>(stages_.back().columns.size()); }
  int height() const { return static_cast<int>(stages_.back().rows.size()); }

  void crop(const Box& box);
  void mirror();
  void flip();
  // `fill` has channel c in bits 8c to 8c + 7. A reflection must be narrower than the image.
  void pad(int left, int top, int right, int bottom, Border border, uint32_t fill);
  void resize(int width, int height, Filter filter, bool down_first);

  // Whether the result is needed(), unchanged.
  bool only_crops() const;
  // The part of the source that the result depends on.
  Box needed() const;
  // `source` holds needed(). `out` has room for the whole result, with no gaps between its rows.
  void render(const Pixels& source, const Tones& tones, uint8_t* out) const;

 private:
  // A resize of the stage before, if any, and then a choice of rows and columns. Every other step
  // only changes the choice.
  struct Stage {
    Stage(int width, int height, std::optional<Resampling> first);

    // The part of the resized image, and of the stage's input, that `part` of its output shows.
    Box chosen_by(const Box& part) const;
    Box input_of(const Box& part) const;

    std::optional<Resampling> resampling;
    std::vector<int> columns, rows;
    std::optional<uint32_t> fill;
  };

  // For `part` of a stage's output, resized() gives the pixels that its rows and columns are chosen
  // from, and output() the pixels once chosen. `kept` owns them if they are not the source's.
  Pixels resized(size_t stage, const Box& part, const Pixels& source, Bitmap& kept) const;
  Pixels output(size_t stage, const Box& part, const Pixels& source, Bitmap& kept) const;

  std::vector<Stage> stages_;
};

}  // namespace feedline
