halftone_add_library(distributed
  SOURCES
    buckets.cpp collectives.cpp distribute.cpp job.cpp launcher.cpp meeting_place.cpp rendezvous.cpp
    status_board.cpp tcp.cpp watchdog.cpp
  CUDA_SOURCES kernels.cu
  USES core
  PACKAGES Threads::Threads)
if(HALFTONE_MPI_BUILT)
  target_sources(halftone_distributed PRIVATE mpi.cpp)
  target_link_libraries(halftone_distributed PRIVATE MPI::MPI_CXX)
endif()
if(HALFTONE_NCCL_BUILT)
  target_sources(halftone_distributed PRIVATE nccl.cpp)
  target_link_libraries(halftone_distributed PRIVATE halftone::nccl)
endif()
