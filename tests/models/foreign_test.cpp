// Weights and images as other libraries have them. scripts/fixtures/foreign.py describes the fixture.
#include "tests/models/recorded.h"
#include "train/tasks/task.h"

namespace halftone::test {

TEST_CASE("Weights load under timm's, torchvision's and the transformers package's names", "[models][host]") {
  const std::string kind = GENERATE("mobilenet_v2/timm", "efficientnet_b0/timm", "convnext_tiny/timm",
                                    "vit_small/torchvision", "segformer_b0/files", "segformer_b0/modules");
  CAPTURE(kind);
  StateDict weights;
  for (const auto& [name, entry] : with_prefix(fixture("foreign"), kind + "/")) {
    const Shape listing = entry.to_vector<std::int64_t>();
    // Of the two halves of one parameter, the values come second.
    const bool is_second = name.find(".value.") != std::string::npos || name.find(".v_proj.") != std::string::npos;
    weights[name] = full({listing.begin() + 1, listing.end()}, static_cast<double>(listing[0]) + (is_second ? 0.5 : 0));
  }
  const train::Recipe& recipe = train::recipe_for(kind.substr(0, kind.find('/')));
  const std::unique_ptr<Module> model = recipe.build({});
  const LoadReport report = model->load_state_dict(recipe.task->with_own_names(weights, *model), false);
  REQUIRE((report.unexpected.empty() && report.mismatched.empty()));
  double place = 0;
  for (const auto& [name, parameter] : model->named_parameters()) {
    CAPTURE(name);
    REQUIRE(parameter.flatten()[0].item() == place);
    REQUIRE(parameter.flatten()[-1].item() == place + (name.find(".kv.") != std::string::npos ? 0.5 : 0));
    ++place;
  }
}

TEST_CASE("A bicubic centre crop is Pillow's, to the bit", "[models][device]") {
  const StateDict recorded = with_prefix(fixture("foreign"), "bicubic/");
  const Dataset set(recorded.at("image").unsqueeze(0), tensor({0}), 1);
  for (const auto& [side, scaled] : {std::pair{12, 14.0}, {40, 50.0}}) {
    DataLoader loader(set, {.batch_size = 1,
                            .augment = {.height = side, .width = side, .center_crop = side / scaled, .bicubic = true}});
    require_equal(round(loader.batch(0, 0).images[0] * 255), recorded.at(std::to_string(side)).to(DType::Float32));
  }
}

}  // namespace halftone::test
