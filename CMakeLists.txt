cmake_minimum_required(VERSION 3.18...4.0)
project(relive LANGUAGES C CXX ASM)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB zstd_sources CONFIGURE_DEPENDS third_party/zstd/*/*.c third_party/zstd/*/*.S)
add_library(zstd STATIC ${zstd_sources})
set_target_properties(zstd PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(zstd SYSTEM PUBLIC third_party/zstd)
target_compile_definitions(zstd PUBLIC ZSTDLIB_VISIBLE= ZSTDERRORLIB_VISIBLE=)
target_compile_definitions(zstd PRIVATE
  ZSTD_NO_TRACE  # its hooks are weak symbols, which another library could supply
  ZSTD_EXCLUDE_DFAST_BLOCK_COMPRESSOR ZSTD_EXCLUDE_GREEDY_BLOCK_COMPRESSOR
  ZSTD_EXCLUDE_LAZY_BLOCK_COMPRESSOR ZSTD_EXCLUDE_LAZY2_BLOCK_COMPRESSOR
  ZSTD_EXCLUDE_BTLAZY2_BLOCK_COMPRESSOR ZSTD_EXCLUDE_BTOPT_BLOCK_COMPRESSOR
  ZSTD_EXCLUDE_BTULTRA_BLOCK_COMPRESSOR)

file(GLOB sources CONFIGURE_DEPENDS native/kernels/*.cpp native/bindings/*.cpp)
# Its own domain, since a wheel has its own C++ runtime, whose exceptions no other module may handle.
nanobind_add_module(_native NOMINSIZE LTO NB_DOMAIN relive ${sources})
target_compile_options(_native PRIVATE -Wall -Wextra)
target_include_directories(_native PRIVATE native)
target_include_directories(_native SYSTEM PRIVATE third_party)
target_link_libraries(_native PRIVATE zstd Threads::Threads)
# Nothing that is linked in is exported, so it cannot clash with another copy in the process.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__native; local: *; };")
target_link_options(_native PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map")

install(TARGETS _native LIBRARY DESTINATION relive)
