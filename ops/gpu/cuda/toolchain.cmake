# nvcc from NVIDIA's wheels where Python can import them, else from PATH. No driver is needed.
list(TRANSFORM PYTHON_PATH APPEND /nvidia/cu13/bin OUTPUT_VARIABLE wheel_bins)
find_program(GPU_COMPILER nvcc HINTS ${wheel_bins} PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin REQUIRED)
file(REAL_PATH "${GPU_COMPILER}" nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit_bin)

# nvcc names its temporary files after its process id, and those names reach the object unless it keeps them.
set(GPU_FLAGS "--generate-code=arch=compute_${GPU_ARCH},code=[sm_${GPU_ARCH},compute_${GPU_ARCH}]"
              --compiler-options=-fPIC,-fvisibility=hidden --keep)

# Linked statically, so that the library loads whichever CUDA runtime torch brought.
find_library(cudart cudart_static HINTS "${toolkit_bin}/../lib" "${toolkit_bin}/../lib64" REQUIRED)
find_library(torch_cuda torch_cuda PATHS "${TORCH_DIR}/lib" NO_DEFAULT_PATH REQUIRED)
set(GPU_LIBRARIES "${cudart}" "${torch_cuda}" dl rt pthread)
set(GPU_DEFINITIONS KILN_DISPATCH_KEY=CUDA KILN_CURRENT_STREAM=aoti_torch_get_current_cuda_stream)
