// A fuzz target for each parser. They write their input to the working folder, since most parsers take a path.
#include <halftone/halftone.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "cli/config_file.h"
#include "core/autotune/tuning_cache.h"
#include "core/base/files.h"
#include "core/io/safetensors_codec.h"
#include "data/codecs/image_file.h"
#include "data/codecs/orientation.h"
#include "data/files/pickle.h"
#include "data/files/text.h"
#include "data/formats/coco_file.h"
#include "data/formats/color_table.h"
#include "train/run/run_folder.h"

namespace halftone::fuzz {
namespace {

using Input = std::string_view;

std::string write(const std::filesystem::path& path, Input contents) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

std::span<const std::uint8_t> bytes_of(Input input) {
  return {reinterpret_cast<const std::uint8_t*>(input.data()), input.size()};
}

/// For readers that take different parts of the inputs: one's refusal must not hide the others.
void require_any(const std::vector<std::function<void()>>& readers) {
  std::size_t refusals = 0;
  for (const auto& reader : readers) {
    try {
      reader();
    } catch (const Error&) {
      ++refusals;
    }
  }
  if (refusals == readers.size()) throw Error("refused");
}

void read_tensors(Input input) {
  require_any({[&] { detail::decode_safetensors("file", input); }, [&] { load_checkpoint(write("t/file", input)); }});
}

/// The first 16 bytes are the labels' file.
void read_idx(Input input) {
  const std::size_t cut = std::min<std::size_t>(input.size(), 16);
  write("idx/train-labels-idx1-ubyte", input.substr(0, cut));
  write("idx/train-images-idx3-ubyte", input.substr(cut));
  measure_normalization(open_dataset("idx").train);
}

void read_cifar(Input input) {
  require_any({[&] { open_dataset(write("packed/cifar-10-binary.tar", input)); },
               [&] { open_dataset(std::filesystem::path(write("cifar100/train.bin", input)).parent_path()); }});
}

void read_pickle(Input input) {
  require_any({[&] { detail::PickledDict(bytes_of(input), "file").strings("label_names"); },
               [&] { open_dataset(std::filesystem::path(write("python/data_batch_1", input)).parent_path()); }});
}

void read_image(Input input) {
  // Larger images are within the product's limit, and only slow.
  constexpr std::int64_t kMostPixels = 1 << 20;
  if (detail::exif_orientation(bytes_of(input))) return;
  const std::string path = write("images/file", input);
  if (detail::read_image(path, detail::Reading::Header).shape.pixels() > kMostPixels) return;
  require_any({[&] { detail::read_image(path, detail::Reading::Pixels); },
               [&] { detail::read_labels(path, detail::Reading::Pixels); }, [&] { detail::read_numbers(path); }});
}

void write_grey(const std::string& path) {
  if (!std::filesystem::exists(path)) detail::write_png(write(path, ""), {{1, 6, 8}, std::vector<std::uint8_t>(48, 7)});
}

void read_coco(Input input) {
  write_grey("coco/a.png");
  detail::read_coco_file(write("coco/train.json", input));
  SceneLoader(open_dataset("coco").train, {.min_size = 8, .max_size = 32, .device = Device::CPU}).batch(0, 0);
}

void read_voc(Input input) {
  write_grey("voc/JPEGImages/a.png");
  write("voc/Annotations/a.xml", input);
  SceneLoader(open_dataset("voc").train, {.min_size = 8, .max_size = 32, .masks = false, .device = Device::CPU})
      .batch(0, 0);
}

void read_yolo(Input input) {
  write_grey("yolo/images/a.png");
  write("yolo/labels/a.txt", input);
  SceneLoader(open_dataset("yolo").train, {.min_size = 8, .max_size = 32, .device = Device::CPU}).batch(0, 0);
}

/// Paths in a file may lead anywhere, and this keeps them inside the working folder.
bool may_leave_folder(Input input) {
  return input.find_first_of("/\\") != Input::npos || input.find("..") != Input::npos;
}

void read_yolo_settings(Input input) {
  if (may_leave_folder(input)) return;
  write_grey("yaml/images/a.png");
  write("yaml/labels/a.txt", "0 0.5 0.5 0.5 0.5");
  write("yaml/list.txt", "images/a.png");
  open_dataset(write("yaml/data.yaml", input));
}

void read_table(Input input) {
  if (may_leave_folder(input)) return;
  write_grey("table/a.png");
  write_grey("table/b.png");
  const std::string path = write("table/labels.csv", input);
  const auto read_as = [&](std::optional<LabelKind> kind) {
    return [&, kind] {
      DataLoader(open_dataset(path, {.label_kind = kind}).train, {.device = Device::CPU}).tensors(0, 0);
    };
  };
  require_any({read_as({}), read_as(LabelKind::Class), read_as(LabelKind::MultiLabel), read_as(LabelKind::Numbers)});
}

void read_colors(Input input) {
  const auto read_as = [&](const std::string& name) {
    return [&, name] {
      detail::read_color_table(detail::Folder(std::filesystem::path(write(name + "/" + name, input)).parent_path()));
    };
  };
  require_any({read_as("labelmap.txt"), read_as("class_dict.csv"), read_as("label_colors.txt")});
}

void read_settings(Input input) {
  CLI::App command("", "train");
  std::int64_t steps = 0;
  std::vector<std::string> layers;
  command.add_option("--steps", steps);
  command.add_option("--layers", layers)->delimiter(',');
  command.add_flag("--tf32");
  const train::RunFolder run("run");
  const std::string path = write("run/run.json", input);
  require_any({[&] { cli::fill_in(command, cli::read_config(path, "train"), path); },
               [&] {
                 run.description();
                 run.settings();
               }});
}

void read_text(Input input) {
  const std::string path = write("text/file", input);
  static_cast<void>(detail::TuningCache(path).find("key"));
  detail::read_lines(path);
}

/// Gives `input` to the parser that $HALFTONE_FUZZ_TARGET names. False if it refuses with a halftone::Error; any other
/// exception is a finding.
bool accepts(Input input) {
  static const auto target = [] {
    const std::map<std::string, void (*)(Input)> targets{{"safetensors", read_tensors},
                                                         {"idx", read_idx},
                                                         {"cifar", read_cifar},
                                                         {"pickle", read_pickle},
                                                         {"image", read_image},
                                                         {"coco", read_coco},
                                                         {"settings", read_settings},
                                                         {"text", read_text},
                                                         {"voc", read_voc},
                                                         {"yolo", read_yolo},
                                                         {"yaml", read_yolo_settings},
                                                         {"table", read_table},
                                                         {"colors", read_colors}};
    const char* name = std::getenv("HALFTONE_FUZZ_TARGET");
    return targets.at(name == nullptr ? "" : name);
  }();
  try {
    target(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace
}  // namespace halftone::fuzz

#ifndef HALFTONE_REPLAY
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  halftone::fuzz::accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
#else
// Stands in for libFuzzer: prints whether the target accepts each file.
int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i)
    std::cout << (halftone::fuzz::accepts(halftone::detail::read_file(argv[i])) ? "accepted\n" : "refused\n");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
#endif
