halftone_add_library(models SOURCES deeplab.cpp densenet.cpp matching.cpp resnet.cpp small_cnn.cpp USES layers core)
