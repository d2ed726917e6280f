# cmake --install, find_package(halftone) and the CPack archive.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/halftone)

# NVIDIA's libraries are seldom where the loader looks.
set_target_properties(halftone PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS halftone EXPORT halftone INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/halftone TYPE INCLUDE)
install(DIRECTORY docs TYPE DOC)
install(FILES LICENSE README.md TYPE DOC)
install(FILES third_party/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/third_party)
if(HALFTONE_BUILD_PROGRAM)
  set_target_properties(halftone_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS halftone_cli)
  # The shared libhalftone lies beside it.
  set_target_properties(halftone_trainer PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS halftone_trainer EXPORT trainer)
  install(EXPORT trainer FILE trainer-targets.cmake NAMESPACE halftone:: DESTINATION ${config_folder})
endif()

get_target_property(library_type halftone TYPE)
configure_file(cmake/halftone-config.cmake.in halftone-config.cmake @ONLY)
write_basic_package_version_file(halftone-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT halftone FILE halftone-targets.cmake NAMESPACE halftone:: DESTINATION ${config_folder})
install(FILES ${PROJECT_BINARY_DIR}/halftone-config.cmake ${PROJECT_BINARY_DIR}/halftone-config-version.cmake
              third_party/nvidia_library.cmake third_party/reader_libraries.cmake DESTINATION ${config_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(back_end cpu)
  if(HALFTONE_CUDA_BUILT)
    set(back_end cuda${CUDAToolkit_VERSION_MAJOR})
  endif()
  string(TOLOWER ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR} system)
  set(CPACK_PACKAGE_FILE_NAME halftone-${PROJECT_VERSION}-${system}-${back_end})
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
