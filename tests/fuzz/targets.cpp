// A fuzz target for each parser. They write their input to the working folder, since most parsers take a path.
#include <halftone/halftone.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <mutex>

#include "cli/config_file.h"
#include "core/autotune/tuning_cache.h"
#include "core/base/files.h"
#include "core/io/safetensors_codec.h"
#include "data/codecs/image_file.h"
#include "data/codecs/orientation.h"
#include "data/files/files.h"
#include "data/files/pickle.h"
#include "data/formats/coco_file.h"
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

void read_coco(Input input) {
  static std::once_flag once;
  std::call_once(once, [] {
    detail::write_png(write("coco/a.png", ""), {{1, 6, 8}, std::vector<std::uint8_t>(48, 7)});
  });
  detail::read_coco_file(write("coco/train.json", input));
  SceneLoader(open_dataset("coco").train, {.min_size = 8, .max_size = 32, .device = Device::CPU}).batch(0, 0);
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
    const std::map<std::string, void (*)(Input)> targets{
        {"safetensors", read_tensors}, {"idx", read_idx},   {"cifar", read_cifar},       {"pickle", read_pickle},
        {"image", read_image},         {"coco", read_coco}, {"settings", read_settings}, {"text", read_text}};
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
