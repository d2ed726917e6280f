// Names, scores and boxes on RGB pictures. The letters are ASCII, and any other character is drawn as a question mark.
#pragma once

#include "data/sources/scene.h"
#include "train/base/record.h"
#include "train/tasks/prediction/output.h"

namespace halftone::train {

struct Caption {
  std::string text;
  Color color{};
};

/// "rose 93%", from a record with a `class`, its `index` and perhaps a `score`. A name that cannot be drawn gets its
/// index too.
std::string caption_text(const Record& found);

/// The text on a patch of its colour, just above a box's corner, or as near to that as the picture allows.
void draw_tag(detail::Image& picture, const Caption& caption, std::int64_t left, std::int64_t top);

/// Inside the box's edges, and thick enough to show when the image is seen whole.
void draw_frame(detail::Image& image, const detail::Rectangle& box, const Color& color);

/// The picture over a white strip that lists the captions, so that no pixel is hidden or moved. The result is wider
/// than the picture only if a caption needs it.
detail::Image with_legend(const detail::Image& picture, const std::vector<Caption>& captions);

}  // namespace halftone::train
