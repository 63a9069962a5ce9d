# Builds libkiln_cpu.so or, with GPU and GPU_ARCH, libkiln_<GPU>.so. Run it through build.py, which finds torch.
cmake_minimum_required(VERSION 3.22)
project(kiln_ops LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Not find_package(Torch): a CUDA wheel's package file demands a whole toolkit, even for CPU code.
# The second place to look is conda's layout.
set(homes "${TORCH_DIR}" "${PYTHON_PREFIX}")
find_path(torch_headers torch/library.h PATHS ${homes} PATH_SUFFIXES include NO_DEFAULT_PATH REQUIRED)
find_library(c10 c10 PATHS ${homes} PATH_SUFFIXES lib NO_DEFAULT_PATH REQUIRED)
find_library(torch_cpu torch_cpu PATHS ${homes} PATH_SUFFIXES lib NO_DEFAULT_PATH REQUIRED)

function(add_op_library name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_include_directories(${name} SYSTEM PRIVATE "${torch_headers}")
  target_compile_definitions(${name} PRIVATE NDEBUG "_GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI}")
  target_compile_options(${name} PRIVATE -O1 -Wall "-ffile-prefix-map=${PROJECT_SOURCE_DIR}=ops")
  target_link_libraries(${name} PRIVATE "${torch_cpu}" "${c10}")
  # Our own symbols must all resolve now. Those of torch's libraries may wait for a driver.
  target_link_options(${name} PRIVATE -s LINKER:--no-undefined,--allow-shlib-undefined,--as-needed,--exclude-libs=ALL)
endfunction()

if(NOT GPU)
  add_op_library(kiln_cpu cpu/bindings.cpp cpu/sample.cpp)
  target_compile_options(kiln_cpu PRIVATE -fopenmp)
  target_link_options(kiln_cpu PRIVATE -fopenmp)
  # Without traps, comparisons vectorise. Without contraction, every instruction set rounds alike.
  set_source_files_properties(cpu/sample.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math;-ffp-contract=off")
  return()
endif()

# Sets GPU_COMPILER, GPU_FLAGS, GPU_LIBRARIES and GPU_DEFINITIONS. CMake has no MUSA language, so both
# vendors' compilers run as plain commands.
include("gpu/${GPU}/toolchain.cmake")
file(GLOB headers weights.h gpu/*.h gpu/*.cuh "gpu/${GPU}/*.cuh")
foreach(kernel sample log checks)
  set(source "${PROJECT_SOURCE_DIR}/gpu/${kernel}.cu")
  add_custom_command(
    OUTPUT ${kernel}.o
    COMMAND "${GPU_COMPILER}" ${GPU_FLAGS} -std=c++17 -O3 "-I${PROJECT_SOURCE_DIR}" "-I${PROJECT_SOURCE_DIR}/gpu/${GPU}"
            -c "${source}" -o ${kernel}.o
    DEPENDS "${source}" ${headers}
    VERBATIM)
  list(APPEND objects "${PROJECT_BINARY_DIR}/${kernel}.o")
endforeach()
add_op_library(kiln_${GPU} gpu/bindings.cpp ${objects})
target_compile_definitions(kiln_${GPU} PRIVATE ${GPU_DEFINITIONS})
target_link_libraries(kiln_${GPU} PRIVATE ${GPU_LIBRARIES})
