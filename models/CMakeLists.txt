halftone_add_library(models SOURCES deeplab.cpp densenet.cpp resnet.cpp small_cnn.cpp USES layers core)
