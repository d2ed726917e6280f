halftone_add_library(models SOURCES resnet.cpp small_cnn.cpp USES layers core)
