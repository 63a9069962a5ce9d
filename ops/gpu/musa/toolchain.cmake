# The route of torch_musa's own BuildExtension: mcc makes objects, and the host's compiler links them.
# TorchMusaConfig.cmake is not used: it also demands muDNN, MCCL and libpython, none of which we call.
set(sdk $ENV{MUSA_HOME} $ENV{MUSA_PATH} /usr/local/musa)
find_program(GPU_COMPILER mcc HINTS ${sdk} PATH_SUFFIXES bin REQUIRED)
set(GPU_FLAGS -x musa "--offload-arch=${GPU_ARCH}" -fPIC)

list(TRANSFORM PYTHON_PATH APPEND /torch_musa/lib OUTPUT_VARIABLE plugin_libs)
find_library(musart musart HINTS ${sdk} PATH_SUFFIXES lib lib64 REQUIRED)
find_library(musa_python musa_python PATHS ${plugin_libs} NO_DEFAULT_PATH REQUIRED)
# torch_musa's own helper links this one too, for AOTInductor's C interface.
find_library(musa_kernels musa_kernels PATHS ${plugin_libs} NO_DEFAULT_PATH)
set(GPU_LIBRARIES "${musart}" "${musa_python}")
if(musa_kernels)
  list(APPEND GPU_LIBRARIES "${musa_kernels}")
endif()
set(GPU_DEFINITIONS KILN_DISPATCH_KEY=PrivateUse1 KILN_CURRENT_STREAM=aoti_torch_get_current_musa_stream)
