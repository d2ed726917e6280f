#include "train/tasks/prediction/lettering.h"

#include <fmt/core.h>

namespace halftone::train {
namespace {

using detail::Image;
using std::int64_t;

/// The characters from the space to the tilde, each 5 dots wide and 8 high. The highest of an entry's 40 bits is the
/// top left dot, and the rows follow one another.
constexpr std::array<std::uint64_t, 95> kGlyphs{
    0x0000000000, 0x2108420080, 0x5280000000, 0x52BEAFA940, 0x23E8E2F880, 0xCE44444E60, 0x64A4CAC9A0, 0x2100000000,
    0x1110841040, 0x4104211100, 0x055DF75400, 0x0109F21000, 0x0000001088, 0x0000E00000, 0x0000000080, 0x0884442200,
    0x746358C5C0, 0x23284213E0, 0x74426443E0, 0x744260C5C0, 0x94A5F10840, 0xFC3C1087C0, 0x7421E8C5C0, 0xF844221080,
    0x7462E8C5C0, 0x7462F085C0, 0x0008001000, 0x0008001088, 0x0088820800, 0x003E0F8000, 0x0208222000, 0x7442620080,
    0x746F5BC1E0, 0x22A31FC620, 0xF463E8C7C0, 0x7C210841E0, 0xF46318C7C0, 0xFC21E843E0, 0xFC21E84200, 0x7C2138C5E0,
    0x8C63F8C620, 0x71084211C0, 0x084210C5C0, 0x8CA98A4A20, 0x84210843E0, 0x8EEB18C620, 0x8E7359CE20, 0x746318C5C0,
    0xF463E84200, 0x746318D5C3, 0xF463E94620, 0x7460E0C5C0, 0xF908421080, 0x8C6318C5C0, 0x8C62A52880, 0x8C631AEE20,
    0x8C54454620, 0x8C54421080, 0xF8444443E0, 0x72108421C0, 0x8210410820, 0x70842109C0, 0x22A2000000, 0x000000001F,
    0x4100000000, 0x001C17C5E0, 0x843D18C7C0, 0x001F0841E0, 0x085F18C5E0, 0x001D1FC1E0, 0x3A3C842100, 0x001F18BC2E,
    0x843D18C620, 0x20184211C0, 0x100C21084C, 0x84254E4A20, 0x6108421060, 0x003D5AD6A0, 0x003D18C620, 0x001D18C5C0,
    0x003D18FA10, 0x001F18BC21, 0x002F884200, 0x001F0707C0, 0x423C8420E0, 0x002318C5E0, 0x0023152880, 0x00231AD540,
    0x0022A22A20, 0x002318BC2E, 0x003E2223E0, 0x1908821060, 0x2108421084, 0xC108221300, 0x0011510000};
// In dots.
constexpr int64_t kAdvance = 6;
constexpr int64_t kLineHeight = 11;
constexpr int64_t kMargin = 2;
constexpr Color kBlack{0, 0, 0};
constexpr Color kWhite{255, 255, 255};

/// The pixels along a dot's side, so that text can be read when the picture is seen whole.
int64_t dot_size(const Image& picture) { return 1 + std::max(picture.shape.height, picture.shape.width) / 480; }

int64_t text_width(const std::string& text) { return kAdvance * std::ssize(text) + kMargin; }

void fill_rectangle(Image& picture, int64_t left, int64_t top, int64_t width, int64_t height, const Color& color) {
  for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + height, picture.shape.height); ++y) {
    for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + width, picture.shape.width); ++x)
      std::copy(color.begin(), color.end(), &picture.pixels[3 * (y * picture.shape.width + x)]);
  }
}

/// `left` and `top` are the corner of the line, with its margins.
void draw_text(Image& picture, const std::string& text, int64_t left, int64_t top, int64_t dot, const Color& color) {
  for (const char letter : text) {
    const std::uint64_t glyph = kGlyphs.at(letter - ' ');
    for (int place = 0; place < 40; ++place) {
      if ((glyph >> (39 - place) & 1) != 0)
        fill_rectangle(picture, left + (kMargin + place % 5) * dot, top + (kMargin + place / 5) * dot, dot, dot, color);
    }
    left += kAdvance * dot;
  }
}

}  // namespace

std::string caption_text(const Record& found) {
  constexpr std::size_t kLongestName = 40;
  const std::string name = found.at("class");
  std::string drawn;
  for (const unsigned char byte : name) {
    const bool continues_a_character = (byte & 0xC0) == 0x80;
    if (!continues_a_character && drawn.size() < kLongestName)
      drawn += byte >= ' ' && byte <= '~' ? static_cast<char>(byte) : '?';
  }
  if (drawn != name) drawn += " #" + plain_text(found.at("index"));
  return found.contains("score") ? fmt::format("{} {:.1f}%", drawn, number_in(found, "score")) : drawn;
}

void draw_tag(Image& picture, const Caption& caption, int64_t left, int64_t top) {
  const int64_t dot = dot_size(picture);
  const int64_t width = (text_width(caption.text) + 1) * dot;
  left = std::max<int64_t>(std::min(left, picture.shape.width - width), 0);
  top = std::max<int64_t>(top - kLineHeight * dot, 0);
  const auto& [red, green, blue] = caption.color;
  fill_rectangle(picture, left, top, width, kLineHeight * dot, caption.color);
  draw_text(picture, caption.text, left, top, dot, 3 * red + 6 * green + blue > 1280 ? kBlack : kWhite);
}

void draw_frame(Image& image, const detail::Rectangle& box, const Color& color) {
  const auto [channels, height, width] = image.shape;
  const int64_t thickness = std::max(height, width) / 400 + 1;
  const auto pixel = [](double edge, int64_t size) { return std::clamp<int64_t>(std::llround(edge), 0, size); };
  const int64_t left = pixel(box.left, width);
  const int64_t right = pixel(box.left + box.width, width);
  const int64_t top = pixel(box.top, height);
  const int64_t bottom = pixel(box.top + box.height, height);
  for (int64_t y = top; y < bottom; ++y) {
    for (int64_t x = left; x < right; ++x) {
      if (std::min({x - left, right - 1 - x, y - top, bottom - 1 - y}) >= thickness) continue;
      std::copy(color.begin(), color.end(), &image.pixels[(y * width + x) * channels]);
    }
  }
}

Image with_legend(const Image& picture, const std::vector<Caption>& captions) {
  if (captions.empty()) return picture;
  const int64_t dot = dot_size(picture);
  const int64_t line = kLineHeight * dot;
  // The captions fill columns of one width, each a swatch and a text, row by row.
  int64_t column = 0;
  for (const Caption& caption : captions) column = std::max(column, line + (text_width(caption.text) + kAdvance) * dot);
  const auto [channels, height, own_width] = picture.shape;
  const int64_t width = std::max(own_width, column);
  const int64_t columns = width / column;
  const int64_t rows = (std::ssize(captions) + columns - 1) / columns;
  const detail::ImageShape shape{channels, height + rows * line + dot, width};
  Image whole{shape, std::vector<std::uint8_t>(shape.bytes(), 255)};
  for (int64_t y = 0; y < height; ++y)
    std::copy_n(&picture.pixels[3 * y * own_width], 3 * own_width, &whole.pixels[3 * y * width]);
  for (int64_t i = 0; i < std::ssize(captions); ++i) {
    const int64_t left = i % columns * column;
    const int64_t top = height + i / columns * line;
    fill_rectangle(whole, left + kMargin * dot, top + kMargin * dot, 8 * dot, 8 * dot, captions[i].color);
    draw_text(whole, captions[i].text, left + line, top, dot, kBlack);
  }
  return whole;
}

}  // namespace halftone::train
