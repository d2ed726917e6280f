halftone_add_library(data
  SOURCES
    augment/draws.cpp augment/photo_passes.cpp augment/resize.cpp augment/tone_tables.cpp
    codecs/device_jpeg.cpp
    codecs/image_file.cpp codecs/jpeg_decoder.cpp codecs/orientation.cpp codecs/pixel_runs.cpp codecs/png_codec.cpp
    files/files.cpp files/gzip_file.cpp files/pickle.cpp files/tar_file.cpp files/utf8.cpp
    formats/cifar.cpp formats/cityscapes.cpp formats/coco.cpp formats/coco_file.cpp formats/idx.cpp
    formats/image_folder.cpp formats/instance_masks.cpp formats/mask_files.cpp formats/mask_folder.cpp
    formats/tensor_files.cpp
    loading/batch_stream.cpp loading/device_images.cpp loading/episode_sampler.cpp loading/episodes.cpp
    loading/frame_batches.cpp loading/frame_cache.cpp loading/image_batches.cpp loading/loader.cpp
    loading/loader_options.cpp loading/photo_reader.cpp loading/sampler.cpp loading/scene_loader.cpp
    loading/scene_sampler.cpp loading/tensor_batches.cpp
    opening/detect.cpp opening/inspect.cpp opening/open_dataset.cpp opening/unreadable.cpp
    sources/dataset.cpp sources/image_source.cpp sources/scene.cpp sources/tensor_source.cpp sources/view.cpp
  CUDA_SOURCES augment/kernels.cu
  USES core
  PACKAGES ZLIB::ZLIB PNG::PNG JPEG::JPEG LibArchive::LibArchive Threads::Threads nlohmann_json::nlohmann_json
           ${CMAKE_DL_LIBS})
# A fused multiply-add would round a polygon's sides otherwise than pycocotools does.
set_source_files_properties(codecs/pixel_runs.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
