// The halftone program's arguments.
#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <halftone/core/runtime.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "core/build_config.h"

namespace halftone::cli {
namespace {

constexpr int kBadUsage = 2;

/// The flags that say where and in which types a model runs.
struct ExecutionFlags {
  std::string device = "auto";
  std::string level;
  std::string dtype = "fp16";
  std::string conv = "auto";
  std::string memory = "fast";
  bool tf32 = false;
  bool deterministic = false;

  void add_to(CLI::App& command) {
    command
        .add_option("--amp", level,
                    "Precision: O0 FP32, O1 half ops, O2 half ops and weights with FP32 masters, O3 all half "
                    "(default: O2 on a GPU, O0 on a CPU)")
        ->transform(CLI::IsMember({"O0", "O1", "O2", "O3"}, CLI::ignore_case));
    command.add_option("--dtype", dtype, "The half type of O1 to O3 (default: fp16)")
        ->transform(CLI::IsMember({"fp16", "bf16"}, CLI::ignore_case));
    command.add_option("--device", device, "auto takes the GPU if there is one (default: auto)")
        ->transform(CLI::IsMember({"auto", "cpu", "cuda"}, CLI::ignore_case));
    command.add_flag("--tf32", tf32, "Let FP32 convolutions and matrix products use tensor cores");
    command.add_option("--conv", conv, "Whose convolution kernels the GPU runs; auto times both (default: auto)")
        ->transform(CLI::IsMember({"auto", "own", "cudnn"}, CLI::ignore_case));
    command
        .add_option("--memory", memory,
                    "lean recomputes cheap convolutions in backward, with the same results (default: fast)")
        ->transform(CLI::IsMember({"fast", "lean"}, CLI::ignore_case));
    command.add_flag("--deterministic", deterministic, "Choose kernels by rule, so that runs agree bit for bit");
  }

  train::Execution resolve() const {
    const bool on_gpu = device == "cuda" || (device == "auto" && cuda_available());
    const Level usual = on_gpu ? Level::O2 : Level::O0;
    const ConvKernels named = conv == "own" ? ConvKernels::Own : ConvKernels::Cudnn;
    return {on_gpu ? Device::CUDA : Device::CPU,
            level.empty() ? usual : static_cast<Level>(level[1] - '0'),
            dtype == "bf16" ? DType::BFloat16 : DType::Float16,
            tf32,
            conv == "auto" ? ConvKernels::Auto : named,
            memory == "lean" ? MemoryMode::Lean : MemoryMode::Fast,
            deterministic};
  }
};

CLI::Option* add_count(CLI::App& command, const std::string& flag, std::optional<std::int64_t>& value,
                       const std::string& help, std::int64_t most) {
  return command.add_option(flag, value, help)
      ->check(CLI::Range(std::int64_t{1}, most).description(""))
      ->type_name("N");
}

void add_batch_size(CLI::App& command, std::optional<std::int64_t>& value) {
  add_count(command, "--batch-size", value, "Images in a step", 1 << 24);
}

void add_data(CLI::App& command, std::string& value) {
  command.add_option("--data", value, "A folder of CIFAR binary files, IDX files or class folders, or \"synthetic\"")
      ->required()
      ->type_name("PATH");
}

std::string recipe_table() {
  std::string table = "Models and their recipes:\n";
  for (const train::Recipe& recipe : train::recipes()) {
    table += fmt::format("  {:<16}{} {}, batch {}, {} epoch(s){}{}\n", recipe.model, recipe.uses_adam ? "Adam" : "SGD",
                         recipe.lr, recipe.batch_size, recipe.epochs, recipe.flip ? ", flips and shifts" : "",
                         recipe.image_size > 0 ? fmt::format(", images of {0}x{0}", recipe.image_size) : "");
  }
  return table + "\nExample:\n  halftone train resnet18_cifar --data cifar-10-batches-bin";
}

void add_train_flags(CLI::App& command, train::TrainOptions& options) {
  command.add_option("MODEL", options.model, "One of the models below")->required();
  add_data(command, options.data);
  CLI::Option* epochs = add_count(command, "--epochs", options.epochs, "Passes over the training set", 1 << 20);
  add_count(command, "--steps", options.steps, "Train for so many steps instead", 1 << 28)->excludes(epochs);
  add_batch_size(command, options.batch_size);
  add_count(command, "--image-size", options.image_size, "Scale and crop the images of class folders to NxN", 8192);
  command.add_option("--lr", options.lr, "The peak learning rate")->check(CLI::PositiveNumber);
  command.add_option("--seed", options.seed, "For the weights, the order and the augmentation (default: 0)");
  command.add_option("--out", options.out, "The run's folder, new or empty (default: runs/MODEL-DATE-TIME)")
      ->type_name("RUN");
  command.footer(recipe_table());
}

int run(int argc, char** argv) {
  CLI::App app("Halftone trains neural networks in mixed precision.", "halftone");
  app.set_version_flag("--version", detail::kVersion);
  app.require_subcommand(1);
  app.footer("Run `halftone COMMAND --help` for a command's flags.");
  ExecutionFlags execution;
  bool json = false;

  train::TrainOptions training;
  CLI::App* train = app.add_subcommand("train", "Train a model with its default recipe");
  add_train_flags(*train, training);

  train::EvalOptions evaluation;
  CLI::App* eval = app.add_subcommand("eval", "Score a finished run");
  eval->add_option("RUN", evaluation.run, "The folder that train wrote")->required();
  add_data(*eval, evaluation.data);
  add_batch_size(*eval, evaluation.batch_size);

  train::BenchOptions benchmark;
  std::vector<std::string> workloads;
  CLI::App* bench = app.add_subcommand("bench", "Time whole training steps, and measure their memory");
  bench->add_option("WORKLOAD", workloads, "Default: all")->check(CLI::IsMember(train::workload_names()));
  add_batch_size(*bench, benchmark.batch_size);
  bench->add_flag("--profile", benchmark.profile, "Also list the time by kernel and by layer");

  CLI::App* doctor =
      app.add_subcommand("doctor", "Show the GPU, driver and libraries, and what half precision gains here");

  std::string data_path;
  CLI::App* check = app.add_subcommand("data", "Work with data sets")
                        ->require_subcommand(1)
                        ->add_subcommand("check", "Read a whole data set, and report its counts and problems");
  check->add_option("PATH", data_path, "The data set's folder")->required();

  for (CLI::App* command : {train, eval, bench}) execution.add_to(*command);
  for (CLI::App* command : {train, eval, bench, doctor, check}) {
    command->add_flag("--json", json, "Print one JSON object a line, the result last");
  }

  try {
    if (argc == 1) throw CLI::CallForHelp();
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (*doctor) return doctor_command(json);
  if (*check) return data_check_command(data_path, json);
  training.execution = evaluation.execution = benchmark.execution = execution.resolve();
  if (*train) return train_command(training, json);
  return *eval ? eval_command(evaluation, json) : bench_command(workloads, benchmark, json);
}

}  // namespace
}  // namespace halftone::cli

int main(int argc, char** argv) {
  try {
    return halftone::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "halftone: %s\n", halftone::cli::printable(error.what()).c_str());
    return 1;
  }
}
