// halftone::main(): the program's commands and their arguments.
#include <csignal>

#include "cli/commands.h"
#include "cli/config_file.h"
#include "cli/flags.h"
#include "core/base/memory_limit.h"
#include "core/build_config.h"
#include "data/codecs/device_jpeg.h"
#include "distributed/launcher.h"
#include "train/hub/hub.h"
#include "train/setup/settings.h"

namespace halftone::cli {
namespace {

constexpr int kBadUsage = 2;
/// In seconds. A check of a job should answer within a minute.
constexpr double kDoctorTimeout = 45;

/// Checked after parsing, because a config file or a resumed run may supply them.
void require_given(const CLI::App& command) {
  for (const char* name : {"MODEL", "RUN", "--data"}) {
    const CLI::Option* option = command.get_option_no_throw(name);
    const bool is_optional = command.get_name() == "memory" && name == std::string_view("--data");
    if (option != nullptr && option->count() == 0 && !is_optional) throw CLI::RequiredError(name);
  }
}

/// CLI11 would only say that a command is required.
void require_known_command(const CLI::App& app, std::span<char*> words) {
  if (words.empty() || words.front()[0] == '-' || app.get_require_subcommand_min() == 0) return;
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->get_name() == words.front()) return require_known_command(*command, words.subspan(1));
    names.push_back(command->get_name());
  }
  throw CLI::ValidationError(printable(words.front()),
                             "there is no such command. The commands are " + CLI::detail::join(names, ", "));
}

/// The usual workloads, and the other models that take images.
std::vector<std::string> benchable_names() {
  std::vector<std::string> names = train::workload_names();
  for (const train::Recipe& recipe : train::recipes()) {
    const bool takes_images = !recipe.open && (recipe.kind == train::ModelKind::Classifier || recipe.segments());
    if ((takes_images || recipe.detector) && std::ranges::count(names, recipe.model) == 0)
      names.push_back(recipe.model);
  }
  return names;
}

/// Those that have a model to distribute.
std::vector<std::string> scalable_names() {
  std::vector<std::string> names = benchable_names();
  std::erase_if(names, [](const std::string& name) { return name.starts_with("lstm_") || name == "roi_align"; });
  return names;
}

void resume_from(const std::string& run, CLI::App& command, train::TrainOptions& options) {
  std::error_code ignored;
  if (!options.out.empty() && !std::filesystem::equivalent(options.out, run, ignored)) {
    throw CLI::ValidationError("--out", "a resumed run stays in its folder. Copy the folder to branch from it");
  }
  const train::Record settings = train::RunFolder(run).settings();
  if (settings.contains(train::kMadeByFit)) detail::fail(run, "was started by fit(), and only that can resume it");
  fill_in(command, settings, run);
  options.out = run;
  options.resume = true;
}

int run(int argc, char** argv) {
  CLI::App app("Halftone trains neural networks in mixed precision.", program_name());
  app.set_version_flag("--version", detail::kVersion);
  app.require_subcommand(1);
  app.footer("Run `" + program_name() + " COMMAND --help` for a command's flags.");
  ExecutionFlags execution;

  train::TrainOptions training;
  std::string resumed;
  CLI::App* train = app.add_subcommand("train", "Train a model with its default recipe");
  CLI::App* compare =
      app.add_subcommand("compare", "Train at every precision level, and compare time, memory and score");
  CLI::App* numerics = app.add_subcommand("numerics", "Train 20 steps, and show each layer's type and range of values");
  for (CLI::App* command : {train, compare, numerics}) add_recipe_flags(*command, training);
  for (CLI::App* command : {train, compare}) add_output_flags(*command, training);
  train
      ->add_option(
          "--resume", resumed,
          "Go on with this run, under its own settings unless others are given. More --epochs extend a finished one")
      ->type_name("RUN");
  add_count(*train, "--stop-after", training.stop_after, "Save and stop once the run has done so many steps", 1 << 28);

  train::EvalOptions evaluation;
  CLI::App* eval = app.add_subcommand("eval", "Score a run");
  add_eval_flags(*eval, evaluation);

  train::PredictOptions prediction;
  CLI::App* predict =
      app.add_subcommand("predict", "Print the likeliest classes or the objects of images, and draw overlays");
  add_predict_flags(*predict, prediction);

  train::ExportRunOptions exporting;
  std::string exported_dtype;
  CLI::App* exporter = app.add_subcommand("export", "Write a run as an ONNX file");
  add_export_flags(*exporter, exporting, exported_dtype);
  CLI::App* models = app.add_subcommand("models", "List the models, with their tasks, sizes and known weights");

  std::optional<std::int64_t> fit_bytes;
  CLI::App* memory =
      app.add_subcommand("memory", "Show what a training step holds on a GPU at each level. Needs no GPU");
  add_recipe_flags(*memory, training);
  add_output_flags(*memory, training);
  add_bytes(*memory, "--fit", fit_bytes, "Also find the largest batch that fits this size, such as 24GiB");

  train::BenchOptions benchmark;
  std::vector<std::string> workloads;
  CLI::App* bench = app.add_subcommand("bench", "Time whole training steps, and measure their memory");
  bench->add_option("WORKLOAD", workloads, "Default: all")->check(CLI::IsMember(benchable_names()));
  add_batch_size(*bench, benchmark.batch_size);
  bench->add_flag("--profile", benchmark.profile, "Also list the time by kernel and by layer");
  bench->add_flag("--inference", benchmark.inference, "Time inference instead, at a batch of 1 and at the workload's");

  CLI::App* doctor =
      app.add_subcommand("doctor", "Show the GPU, driver and libraries, and what half precision gains here");
  std::string scaled_model;
  doctor->footer("With --nproc or under a launcher, it checks the job and measures its link instead.");
  doctor->add_option("WORKLOAD", scaled_model, "A model whose scaling to predict from that link")
      ->check(CLI::IsMember(scalable_names()));
  add_batch_size(*doctor, benchmark.batch_size);
  execution.add_precision_to(*doctor);
  execution.add_device_to(*doctor);

  std::string data_path;
  DatasetOptions data_options;
  CLI::App* data = app.add_subcommand("data", "Work with data sets")->require_subcommand(1);
  CLI::App* check = data->add_subcommand("check", "Read a whole data set, and report its counts and problems");
  check->add_option("PATH", data_path, "The data set's folder, its table or its data.yaml")->required();
  add_label_flags(*check, data_options.classes, data_options.void_label);
  check->add_flag("--objects", data_options.objects,
                  "Read Cityscapes, Pascal VOC or a folder of masks as a detector does");
  check->add_flag("--instance-masks", data_options.instance_masks, "Read Pascal VOC as a detector with masks does");
  add_label_columns(*check, data_options.label_columns);

  train::ShowOptions showing;
  CLI::App* show = data->add_subcommand("show", "Draw training samples with their labels, as a model is given them");
  add_show_flags(*show, showing);

  train::DownloadOptions wanted;
  CLI::App* download = data->add_subcommand("download", "Download a data set or a file, and verify its checksum");
  download->add_option("SET", wanted.source, CLI::detail::join(train::downloadable_sets(), ", ") + ", or a file's URL")
      ->required();
  download->add_option("--out", wanted.out, "Default: the set's name, or for a URL this folder")->type_name("FOLDER");
  download->add_option("--mirror", wanted.mirror, "Take a named set's files from here")->type_name("URL");
  download->add_option("--sha256", wanted.sha256, "The checksum of a URL's file")->type_name("HEX");

  RankFlags ranks;
  const auto add_ranks = [&](CLI::App& command) {
    return add_count(command, "--nproc", ranks.count, "Start so many ranks on this machine, each on a GPU of its own",
                     detail::kMostLocalRanks);
  };
  CLI::App* launch = app.add_subcommand("launch", "Run a program of your own as several ranks on this machine");
  add_ranks(*launch)->required();
  execution.add_device_to(*launch);
  // The program's arguments are taken raw, because a CLI11 option would split one in brackets into a list.
  launch->prefix_command()->footer("The program and its arguments follow the flags.");
  for (CLI::App* command : {train, compare, numerics, eval, bench, doctor}) {
    add_ranks(*command);
    add_number(*command, "--timeout", into(ranks.job.timeout_seconds),
               fmt::format("How long a rank waits for the others (default: {})",
                           command == doctor ? kDoctorTimeout : ranks.job.timeout_seconds),
               {1, 1e9})
        ->type_name("SECONDS");
    if (command != eval) execution.add_sharing_to(*command);
  }

  bool json = false;
  std::string config;
  for (CLI::App* command : {train, numerics, eval, predict, memory, bench}) execution.add_precision_to(*command);
  for (CLI::App* command : {train, compare, numerics, eval, predict, memory, bench}) {
    execution.add_kernels_to(*command);
    execution.add_device_to(*command);
    command->add_option("--config", config, "Take the flags that are not given here from a JSON or `flag = value` file")
        ->type_name("FILE");
  }
  for (CLI::App* command :
       {train, compare, numerics, eval, predict, memory, bench, doctor, check, show, download, exporter, models}) {
    command->add_flag("--json", json, "Print one JSON object a line, the result last");
  }

  // CLI11 would hand what follows "--" to the top-level command, so it is not shown that part.
  const bool launches = argc > 1 && argv[1] == launch->get_name();
  const int own_arguments = launches ? std::find(argv, argv + argc, std::string_view("--")) - argv : argc;
  try {
    if (argc == 1) throw CLI::CallForHelp();
    require_known_command(app, {argv + 1, argv + argc});
    app.parse(own_arguments, argv);
    CLI::App& command = *app.get_subcommands().front();
    if (!config.empty()) fill_in(command, read_config(config, command.get_name()), config);
    if (!resumed.empty()) resume_from(resumed, command, training);
    require_given(command);
  } catch (const CLI::ParseError& error) {
    std::ostringstream help;
    if (app.exit(error, help) != 0) return kBadUsage;
    print_line(help.str().substr(0, help.str().find_last_not_of('\n') + 1));
    return 0;
  }

  if (*doctor && ranks.count.value_or(1) == 1 && world_size() == 1) {
    if (!scaled_model.empty())
      detail::fail("doctor", "predicting a model's scaling needs --nproc 2 or more, or a launcher");
    return doctor_command(json);
  }
  if (*doctor && doctor->count("--timeout") == 0) ranks.job.timeout_seconds = kDoctorTimeout;
  for (const std::string& weights : {training.weights, prediction.trained.weights, exporting.trained.weights}) {
    // A resumed run has its weights in its checkpoint.
    if (train::is_hub_name(weights) && !training.resume)
      train::hub_model(weights, [](const std::string& note) { Console().line(note); });
  }
  if (!training.resume) train::take_hub_framing(training);
  if (exported_dtype == "fp16") exporting.dtype = DType::Float16;
  if (*models) return models_command(json);
  if (*exporter) return export_command(exporting, json);
  if (*check) return data_check_command(data_path, data_options, json);
  if (*show) return data_show_command(showing, json);
  if (*download) return data_download_command(wanted, json);
  if (*memory) execution.device = "cpu";
  // Resolving the device starts CUDA.
  if ((*train || *compare || *numerics) && train::has_augmentation(training)) detail::ask_for_more_queues();
  training.execution = evaluation.execution = prediction.execution = benchmark.execution = execution.resolve();
  if (training.execution.fp8 && training.execution.level == Level::O0) {
    detail::warn("--dtype fp8", "has no effect at O0, which runs in fp32. Add --amp O2");
  } else if (training.execution.fp8 && (*eval || *predict || benchmark.inference)) {
    detail::warn("--dtype fp8", "is for training, so this runs in fp16");
    evaluation.execution.fp8 = prediction.execution.fp8 = benchmark.execution.fp8 = false;
  }
  if (*predict) return predict_command(prediction, json);
  if (*memory) return memory_command(training, fit_bytes, execution.level.empty(), json);
  if (*launch) {
    std::vector<std::string> program = launch->remaining();
    program.insert(program.end(), argv + own_arguments, argv + argc);
    return launch_command(ranks, training.execution.device, program);
  }
  // With one rank, training skips the distributed code. A benchmark keeps it, to measure its overhead.
  if (ranks.count == 1 && !*bench) ranks.count.reset();
  // Each command activates the rest itself. That may open the GPU, which a launcher must leave to its ranks.
  train::Execution{.device = training.execution.device}.activate();
  return run_on_ranks(ranks, training.execution.device, {argv, argv + argc}, [&] {
    if (*doctor) return doctor_job_command(scaled_model, benchmark, json);
    if (*train) return train_command(training, json);
    if (*compare) return compare_command(training, json);
    if (*numerics) return numerics_command(training, json);
    return *eval ? eval_command(evaluation, json) : bench_command(workloads, benchmark, json);
  });
}

}  // namespace
}  // namespace halftone::cli

int halftone::main(int argc, char** argv) {
  // A file that outgrows a limit then fails to be written, as on a full disk, instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return cli::run(argc, argv);
  } catch (const OutOfMemory& error) {
    // A table, and the only message with line breaks of its own.
    cli::print_error(error.what());
  } catch (const std::bad_alloc&) {
    cli::print_error(
        fmt::format("the host is out of memory: this process may use {} MiB. Try a smaller --batch-size or --cache",
                    detail::host_memory().total >> 20));
  } catch (const std::exception& error) {
    cli::print_error(cli::printable(error.what()));
  }
  return 1;
}
