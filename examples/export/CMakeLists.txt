# Decodes a step from C. In the repository's root, once the catalog is built:
#
#   cmake -S examples/export -B build -DCATALOG=artifacts
#   cmake --build build
#   build/decode
cmake_minimum_required(VERSION 3.18)
project(decode C)

set(CATALOG "" CACHE PATH "The catalog to take the cubins from")
find_program(CUBINET cubinet REQUIRED)
# It needs no toolkit. Without one, give -DCUDA_HEADERS=.../site-packages/nvidia/cu13/include.
find_path(CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include REQUIRED)
find_library(CUDA_DRIVER NAMES cuda libcuda.so.1 HINTS ${CUDA_HEADERS}/../lib64/stubs REQUIRED)

add_custom_command(
  OUTPUT llama.c llama.h
  COMMAND ${CUBINET} export ${CATALOG} ${PROJECT_SOURCE_DIR}/llama.py -o ${PROJECT_BINARY_DIR}
  DEPENDS llama.py ${CATALOG}/catalog.json
  VERBATIM)

add_executable(decode main.c llama.c)
set_target_properties(decode PROPERTIES C_STANDARD 99 SKIP_BUILD_RPATH ON)
target_include_directories(decode PRIVATE ${PROJECT_BINARY_DIR} ${CUDA_HEADERS})
target_link_libraries(decode PRIVATE ${CUDA_DRIVER})
