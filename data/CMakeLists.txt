halftone_add_library(data
  SOURCES cifar.cpp dataset.cpp detect.cpp files.cpp idx.cpp image_file.cpp image_folder.cpp image_source.cpp
          inspect.cpp jpeg_decoder.cpp loader.cpp open_dataset.cpp orientation.cpp png_decoder.cpp resize.cpp
  CUDA_SOURCES assemble_batch.cu
  USES core
  PACKAGES ZLIB::ZLIB PNG::PNG JPEG::JPEG)
