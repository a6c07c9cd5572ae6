// Runs the pixel kernels on random chains, for the sanitizers. Every buffer has exactly its size,
// so a load or store past its end is caught. The vector kernels must agree with the portable ones,
// and a chain with its steps made one by one.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <thread>

#include "image/geometry.h"
#include "image/jpeg_outline.h"

using namespace feedline;
using Bytes = std::vector<uint8_t>;
using Step = std::function<void(Geometry&)>;

#define CHECK(condition) \
  ((condition) ? void() : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

struct Dice {
  std::mt19937 engine;
  int operator()(int least, int most) { return least + engine() % (most - least + 1); }
};

Step any_step(Dice& roll, int width, int height) {
  switch (roll(0, 5)) {
    case 0: {
      Box box{roll(0, width - 1), roll(0, height - 1), 0, 0};
      box.width = roll(1, width - box.left);
      box.height = roll(1, height - box.top);
      return [=](Geometry& each) { each.crop(box); };
    }
    case 1:
      return roll(0, 1) ? &Geometry::mirror : &Geometry::flip;
    case 2: {
      int across = std::min(width - 1, 9), down = std::min(height - 1, 9);
      int left = roll(0, across), top = roll(0, down), right = roll(0, across), low = roll(0, down);
      auto border = static_cast<Border>(roll(0, 3));
      uint32_t fill = roll.engine();
      return [=](Geometry& each) { each.pad(left, top, right, low, border, fill); };
    }
    default: {
      int to_width = roll(0, 5) ? roll(1, 70) : width,
          to_height = roll(0, 5) ? roll(1, 70) : height;
      auto filter = static_cast<Filter>(roll(0, 3));
      bool down_first = roll(0, 1);
      return [=](Geometry& each) { each.resize(to_width, to_height, filter, down_first); };
    }
  }
}

// A copy of one part of `image`, in a layout of the dice's choosing.
Pixels lay_out(Dice& roll, const Bytes& image, int width, int channels, Box part, Bytes& copy) {
  Pixels view{nullptr, part, channels, 0, roll(channels, 5), 1, nullptr};
  if (roll(0, 4) == 0) view.pixel_step = 1, view.channel_step = part.width * part.height;
  view.row_step = part.width * view.pixel_step;
  copy =
      Bytes(part.height * view.row_step - view.pixel_step + (channels - 1) * view.channel_step + 1);
  view.data = copy.data();
  view.end = copy.data() + copy.size();
  if (roll(0, 4) == 0) view.data += (part.height - 1) * view.row_step, view.row_step *= -1;
  for (int y = part.top; y < part.bottom(); ++y) {
    for (int x = part.left; x < part.right(); ++x) {
      for (int c = 0; c < channels; ++c) {
        copy[view.at(x, y) + c * view.channel_step - copy.data()] =
            image[(y * width + x) * channels + c];
      }
    }
  }
  return view;
}

Bytes rendered(Dice& roll, const Geometry& geometry, const Bytes& image, int width, int channels,
               const Tones& tones) {
  Bytes copy, out(geometry.width() * geometry.height() * tones.channels() * tones.item_bytes());
  geometry.render(lay_out(roll, image, width, channels, geometry.needed(), copy), tones,
                  out.data());
  return out;
}

Tones any_tones(Dice& roll, int channels) {
  const int count = roll(1, 4), item_bytes = roll(0, 2) ? 4 : roll(0, 1) ? 8 : 1;
  std::vector<int> sources;
  std::vector<Tones::Formula> formulas;
  Bytes table(count * 256 * item_bytes);
  for (int c = 0; c < count; ++c) {
    sources.push_back(roll(0, channels - 1));
    formulas.push_back({1.0 / 255, 0.25 * c, 0.75});
    for (int level = 0; level < 256; ++level) {
      float value = (level / 255.0f - 0.25f * c) / 0.75f;
      uint8_t* item = &table[(c * 256 + level) * item_bytes];
      item_bytes == 1 ? void(*item = level) : void(std::memcpy(item, &value, 4));
    }
  }
  return Tones(sources, table, roll(0, 1), formulas);
}

// Returns the chain's result through a table.
Bytes try_chain(unsigned seed) {
  Dice roll{std::mt19937(seed)};
  const int width = roll(1, 90), height = roll(1, 40), channels = roll(1, 4);
  Bytes image(width * height * channels);
  for (uint8_t& each : image) each = seed % 2 ? roll(0, 255) : 255 * roll(0, 1);
  Geometry chain(width, height);
  Bytes stepwise = image;
  const Tones& plain = Tones::plain(channels);
  for (int steps = roll(0, 5); steps > 0; --steps) {
    const int before = chain.width();
    Geometry single(before, chain.height());
    Step step = any_step(roll, before, chain.height());
    step(chain), step(single);
    stepwise = rendered(roll, single, stepwise, before, channels, plain);
  }
  CHECK(rendered(roll, chain, image, width, channels, plain) == stepwise);
  return rendered(roll, chain, image, width, channels, any_tones(roll, channels));
}

void try_outlines() {
  Bytes sound = {0xff, 0xd8, 0xff, 0xe1, 0, 3, 0,    0xff, 0xc0, 0,    11, 8,
                 0,    5,    0,    7,    1, 1, 0x11, 0,    0xff, 0xda, 0,  2};
  for (int i = 0; i < 200; ++i) sound.insert(sound.end(), {1, 0xff, 0, 0xff, 0xd3});
  sound.insert(sound.end(), {0xff, 0xd9});
  for (size_t size = 0; size <= sound.size(); ++size) {
    Bytes cut(sound.begin(), sound.begin() + size);
    auto outline = JpegOutline::of(cut.data(), size);
    CHECK((outline && outline->first_scan_ends_image) == (size == sound.size()));
    for (size_t at = 0; at < size && size < 30; ++at) {
      for (int turn = 0; turn < 256; ++turn) ++cut[at], JpegOutline::of(cut.data(), size);
    }
  }
}

int main() {
  constexpr unsigned kChains = 4000;
  try_outlines();
  std::vector<Bytes> portable(kChains);
  use_avx2 = false;
  for (unsigned seed = 0; seed < kChains; ++seed) portable[seed] = try_chain(seed);
  use_avx2 = has_avx2();
  auto compare = [&](unsigned first) {
    for (unsigned seed = first; seed < kChains; seed += 2) CHECK(try_chain(seed) == portable[seed]);
  };
  std::thread other(compare, 1);
  compare(0);
  other.join();
  std::puts("the image kernels agree");
}
