halftone_add_library(data
  SOURCES
    augment/draws.cpp augment/photo_passes.cpp augment/resize.cpp augment/tone_tables.cpp
    codecs/image_file.cpp codecs/jpeg_decoder.cpp codecs/orientation.cpp codecs/pixel_runs.cpp codecs/png_codec.cpp
    codecs/bmp_decoder.cpp codecs/device_jpeg.cpp codecs/tiff_decoder.cpp codecs/webp_decoder.cpp
    files/csv_file.cpp files/text.cpp files/xml_file.cpp files/yaml_file.cpp
    files/files.cpp files/gzip_file.cpp files/pickle.cpp files/tar_file.cpp files/utf8.cpp
    formats/cifar.cpp formats/cityscapes.cpp formats/coco.cpp formats/coco_file.cpp formats/idx.cpp
    formats/image_folder.cpp formats/instance_masks.cpp formats/mask_files.cpp formats/mask_folder.cpp
    formats/color_table.cpp formats/layout.cpp formats/mask_classes.cpp formats/tensor_files.cpp
    formats/table/finder.cpp formats/table/labels.cpp formats/table/rows.cpp formats/table/table.cpp
    formats/table/targets.cpp
    formats/voc/annotation.cpp formats/voc/masks.cpp formats/voc/objects.cpp formats/voc/pairs.cpp
    formats/yolo/labels.cpp formats/yolo/settings.cpp formats/yolo/yolo.cpp
    loading/batch_stream.cpp loading/device_images.cpp loading/episode_sampler.cpp loading/episodes.cpp
    loading/frame_batches.cpp loading/frame_cache.cpp loading/image_batches.cpp loading/loader.cpp
    loading/loader_options.cpp loading/photo_reader.cpp loading/sampler.cpp loading/scene_loader.cpp
    loading/scene_sampler.cpp loading/tensor_batches.cpp
    opening/detect.cpp opening/inspect.cpp opening/label_formats.cpp opening/open_dataset.cpp opening/unreadable.cpp
    sources/dataset.cpp sources/image_source.cpp sources/scene.cpp sources/tensor_source.cpp sources/view.cpp
  CUDA_SOURCES augment/kernels.cu
  USES core
  PACKAGES ZLIB::ZLIB PNG::PNG JPEG::JPEG LibArchive::LibArchive Threads::Threads nlohmann_json::nlohmann_json
           halftone::expat halftone::yaml halftone::webpdemux halftone::webp ${CMAKE_DL_LIBS})
target_include_directories(halftone_data SYSTEM PRIVATE ${FCCP_INCLUDE_DIR} ${STB_INCLUDE_DIR} ${TIFF_INCLUDE_DIR})
# A fused multiply-add would round a polygon's sides otherwise than pycocotools does.
set_source_files_properties(codecs/pixel_runs.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
