halftone_add_library(models
  SOURCES
    deeplab.cpp densenet.cpp matching.cpp resnet.cpp small_cnn.cpp speedrun.cpp
    detection/backbone.cpp detection/proposer.cpp detection/rcnn.cpp detection/region_heads.cpp
    modern/convnext.cpp modern/efficientnet.cpp modern/segformer.cpp modern/vit.cpp
    detection/box_stage.cpp modern/mobilenet.cpp wide_resnet.cpp
  USES layers core)
