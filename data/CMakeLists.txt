halftone_add_library(data
  SOURCES cifar.cpp cityscapes.cpp dataset.cpp detect.cpp files.cpp frame_batches.cpp frame_cache.cpp frame_source.cpp
          frame_stream.cpp idx.cpp image_file.cpp image_folder.cpp image_source.cpp inspect.cpp jpeg_decoder.cpp
          loader.cpp mask_classes.cpp mask_files.cpp mask_folder.cpp open_dataset.cpp orientation.cpp png_decoder.cpp
          png_encoder.cpp resize.cpp sampler.cpp gzip_file.cpp tar_file.cpp own_source.cpp pickle.cpp
          device_images.cpp episode_sampler.cpp episodes.cpp omniglot.cpp
          objects/coco.cpp objects/coco_file.cpp objects/instance_masks.cpp objects/pixel_runs.cpp objects/scene.cpp
          objects/scene_loader.cpp objects/scene_sampler.cpp
  CUDA_SOURCES assemble_batch.cu episode_kernels.cu
  USES core
  PACKAGES ZLIB::ZLIB PNG::PNG JPEG::JPEG Threads::Threads nlohmann_json::nlohmann_json)
# A fused multiply-add would round a polygon's sides otherwise than pycocotools does.
set_source_files_properties(objects/pixel_runs.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
