#include <halftone/core/autograd.h>
#include <halftone/core/safetensors.h>

#include "core/base/parallel.h"
#include "data/codecs/image_file.h"
#include "data/files/files.h"
#include "train/inference/inference.h"

namespace halftone::train {
namespace {

using detail::fail;

/// An input, or the reason why it cannot be used.
struct Entry {
  PredictionInput input;
  std::string error{};
};

/// `above` has the folders on the way here, so that a loop of links is entered only once.
void add_folder(const std::string& path, const std::string& subfolder, std::vector<std::filesystem::path> above,
                const std::string& out, std::vector<Entry>& entries) {
  const std::filesystem::path real = std::filesystem::canonical(path);
  std::error_code error;
  // The pictures of an earlier call are no inputs.
  if (std::ranges::count(above, real) > 0 || (!above.empty() && std::filesystem::equivalent(real, out, error))) return;
  above.push_back(real);
  const detail::Folder folder(path);
  for (const std::string& name : folder.files) {
    if (detail::has_image_extension(name)) entries.push_back({{.path = folder.path_of(name), .subfolder = subfolder}});
  }
  for (const std::string& name : folder.folders)
    add_folder(folder.path_of(name), fmt::format("{}{}/", subfolder, name), above, out, entries);
}

void add_tensors(const std::string& path, const RunDescription& run, std::vector<Entry>& entries) {
  const StateDict file = load_safetensors(path);
  if (!file.contains("inputs") || file.at("inputs").dim() == 0) fail(path, "must hold a tensor named inputs, [N, ...]");
  const Tensor& inputs = file.at("inputs");
  const detail::Field given{Shape(inputs.shape().begin() + 1, inputs.shape().end()), inputs.dtype()};
  const detail::Field wanted =
      run.fields.empty() ? detail::Field{{run.channels, run.height, run.width}, DType::UInt8} : run.fields.front();
  const bool has_type = given.dtype == wanted.dtype || (is_floating(given.dtype) && is_floating(wanted.dtype));
  if (given.shape != wanted.shape || !has_type)
    fail(path, "each of its inputs is {}, but the run was trained on {}", given.text(), wanted.text());
  for (std::int64_t sample = 0; sample < inputs.size(0); ++sample)
    entries.push_back({{.path = path, .sample = sample, .values = inputs.select(0, sample)}});
}

std::vector<Entry> entries_for(const std::string& path, const RunDescription& run, const Predicting& wanted) try {
  std::vector<Entry> entries;
  std::error_code error;
  if (path.ends_with(".safetensors")) {
    add_tensors(path, run, entries);
  } else if (!run.takes_images()) {
    fail(path, "is no safetensors file with inputs, and the run was trained on {}", run.fields.front().text());
  } else if (std::filesystem::is_directory(path, error)) {
    add_folder(path, "", {}, wanted.out.empty() ? "predictions" : wanted.out, entries);
    if (entries.empty()) fail(path, "has no images");
  } else {
    entries.push_back({{.path = path}});
  }
  return entries;
} catch (const Error& problem) {
  return {{{.path = path}, problem.what()}};
}

void decode(Entry& entry, const Predictor& predictor, const RunDescription& run) try {
  PredictionInput& input = entry.input;
  if (!entry.error.empty() || input.values.defined()) return;
  if (run.channels != 1 && run.channels != 3)
    fail(input.path, "is an image file, and the run was trained on {} channels", run.channels);
  input.image = detail::read_image(input.path, detail::Reading::Pixels);
  if (predictor.prepare) predictor.prepare(input);
} catch (const Error& problem) {
  entry.error = problem.what();
}

void predict_batch(std::span<Entry> entries, const Predictor& predictor, const RunDescription& run,
                   const std::function<void(const Record&)>& each) {
  detail::parallel_for(std::ssize(entries), 1, [&](std::int64_t begin, std::int64_t end) {
    for (Entry& entry : entries.subspan(begin, end - begin)) decode(entry, predictor, run);
  });
  std::vector<Record> records;
  std::vector<PredictionInput> batch;
  for (Entry& entry : entries) {
    Record& record = records.emplace_back(Record{{"image", entry.input.path}});
    if (entry.input.sample) record["sample"] = *entry.input.sample;
    if (entry.error.empty()) {
      batch.push_back(std::move(entry.input));
    } else {
      record["error"] = entry.error;
    }
  }
  const auto record_at = batch.empty() ? nullptr : predictor.run(batch);
  std::size_t place = 0;
  for (Record& record : records) {
    try {
      if (!record.contains("error")) record.update(record_at(place++));
    } catch (const Error& problem) {
      record["error"] = fmt::format("{}: {}", plain_text(record["image"]), problem.what());
    }
    each(record);
  }
}

}  // namespace

void predict(const PredictOptions& options, const std::function<void(const Record&)>& each) {
  constexpr std::int64_t kLargestUsualBatch = 32;
  options.execution.activate();
  Predicting wanted = options.wanted;
  // A threshold below the detector's own must keep it from dropping those objects.
  const Trained trained(options.trained, options.execution,
                        std::min(wanted.threshold.value_or(100) / 100, models::DetectorOptions().score_threshold));
  const Recipe& recipe = *trained.recipe;
  wanted.scan = scan_for(recipe, trained.run, wanted.scan);
  refuse_unless({ModelKind::Detector, ModelKind::MultiLabel}, recipe, {{"--threshold", wanted.threshold.has_value()}});
  refuse_unless({ModelKind::FewShot}, recipe,
                {{"--support", !wanted.support.empty()}, {"--shots", wanted.shots.has_value()}});
  if (recipe.kind == ModelKind::Other && !wanted.out.empty())
    fail("--out", "is for pictures, and {} gives only values", recipe.model);

  const NoGrad no_grad;
  const Predictor predictor = recipe.task->predictor(*trained.model, trained.run, wanted);
  std::vector<Entry> entries;
  for (const std::string& path : options.inputs)
    std::ranges::move(entries_for(path, trained.run, wanted), std::back_inserter(entries));
  auto size = static_cast<std::size_t>(options.batch_size.value_or(std::min(recipe.batch_size, kLargestUsualBatch)));
  // Images that keep their own sizes cannot be stacked.
  if (recipe.kind == ModelKind::Other && trained.run.height == 0) size = 1;
  for (std::size_t first = 0; first < entries.size(); first += size)
    predict_batch(std::span(entries).subspan(first, std::min(size, entries.size() - first)), predictor, trained.run,
                  each);
}

}  // namespace halftone::train
