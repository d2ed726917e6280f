#include "data/opening/label_formats.h"

#include <filesystem>

#include "data/codecs/image_file.h"
#include "data/files/text.h"
#include "data/formats/layout.h"
#include "data/formats/voc/voc.h"
#include "data/formats/yolo/yolo.h"

namespace halftone::detail {
namespace {

bool is_label_folder_name(const std::string& name) {
  return is_one_of(lower_case(name), {"annotations", "xmls", "labels", "segmentationclass", "segmentationclasspng"});
}

bool is_layout_name(const std::string& name) {
  return is_label_folder_name(name) || std::ranges::count(image_folder_names(), lower_case(name)) > 0;
}

/// How to have the folder read in this format.
std::string way_to_choose(const Folder& folder, const Marked& marked) {
  const std::string name = std::filesystem::path(marked.mark).filename();
  const bool can_be_given = marked.mark == folder.path_of(name) && (is_file(marked.mark) || is_label_folder_name(name));
  return fmt::format("To read it as {}, {}", format_name(marked.format),
                     can_be_given ? "give " + marked.mark : "move the other format's files away");
}

}  // namespace

std::string Marked::text() const { return fmt::format("{} ({})", format_name(format), mark); }

std::vector<Marked> label_formats_in(const Folder& folder, bool is_meant) {
  std::vector<Marked> formats{{Format::Voc, voc_mark(folder, is_meant)},
                              {Format::Yolo, yolo_mark(folder, is_meant)},
                              {Format::Csv, is_meant ? table_mark(folder) : ""}};
  std::erase_if(formats, [](const Marked& each) { return each.mark.empty(); });
  return formats;
}

Detected the_only_label_format(const Folder& folder, const std::vector<Marked>& formats) {
  if (formats.size() > 1) {
    fail(folder.path, "looks like both {} and {}. {}. {}", formats[0].text(), formats[1].text(),
         way_to_choose(folder, formats[0]), way_to_choose(folder, formats[1]));
  }
  return {formats.front().format, folder};
}

std::string warning_of_other(const Folder& folder, const Marked& other, std::string_view read_as) {
  return fmt::format("{} is read as {}, but also looks like {}. {}", folder.path, read_as, other.text(),
                     way_to_choose(folder, other));
}

std::optional<Detected> detect_by_mark(const std::string& path) {
  std::filesystem::path given = std::filesystem::path(path).lexically_normal();
  if (!given.has_filename()) given = given.parent_path();
  const std::string name = given.filename();
  const std::string parent = given.has_parent_path() ? given.parent_path() : ".";
  if (is_file(path)) {
    if (has_table_extension(name)) return Detected{Format::Csv, Folder(parent), name};
    if (is_one_of(extension_of(name), {".yaml", ".yml"})) return Detected{Format::Yolo, Folder(parent), name};
  } else if (is_label_folder_name(name)) {
    const Folder folder(parent);
    for (const Marked& each : label_formats_in(folder, false)) {
      if (each.mark == folder.path_of(name)) return Detected{each.format, folder};
    }
  }
  return std::nullopt;
}

bool has_class_folders(const Folder& folder, std::size_t least) {
  const auto is_split = [](const std::string& name) { return !split_of(name).empty(); };
  if (std::ranges::any_of(folder.folders, is_layout_name) || std::ranges::all_of(folder.folders, is_split))
    return false;
  const auto has_images = [](const Folder& each) {
    return std::ranges::any_of(each.files, [](const std::string& name) { return has_image_extension(name); });
  };
  std::size_t classes = 0;
  for (const std::string& name : folder.folders) {
    const Folder own(folder.path_of(name));
    if (std::ranges::any_of(own.folders, is_label_folder_name)) continue;
    if (std::ranges::any_of(folder_tree(own.path), has_images) && ++classes == least) return true;
  }
  return false;
}

}  // namespace halftone::detail
