halftone_add_library(train
  SOURCES bench.cpp data_source.cpp evaluation.cpp hardware.cpp recipe.cpp run_folder.cpp training.cpp
  USES models layers amp optim data core
  PACKAGES nlohmann_json::nlohmann_json)
