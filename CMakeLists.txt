# Run as `npx cmake-js build`, which supplies the N-API headers in CMAKE_JS_INC.
cmake_minimum_required(VERSION 3.18)
project(fairlead LANGUAGES CXX)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The addon: build/Release/fairlead.node. binding.gyp builds the same sources.

find_package(Threads REQUIRED)
find_library(LIBBPF bpf REQUIRED)
find_library(LIBMNL mnl REQUIRED)
find_library(LIBNFTNL nftnl REQUIRED)

file(GLOB addon_sources CONFIGURE_DEPENDS native/*.cc)
add_library(fairlead MODULE ${addon_sources})
set_target_properties(fairlead PROPERTIES
  PREFIX ""
  SUFFIX ".node"
  CXX_STANDARD 17
  CXX_STANDARD_REQUIRED ON
  CXX_VISIBILITY_PRESET hidden
  # Most of the time goes to parsing napi.h, so do that once.
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(fairlead SYSTEM PRIVATE ${CMAKE_JS_INC})
target_compile_definitions(fairlead PRIVATE
  NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
target_compile_options(fairlead PRIVATE -O1 -Wall -Wextra -Werror)
target_link_libraries(fairlead PRIVATE ${LIBBPF} ${LIBMNL} ${LIBNFTNL} Threads::Threads)

# The BPF objects.

find_program(CLANG clang REQUIRED)
find_program(LLVM_STRIP llvm-strip REQUIRED)

file(GLOB_RECURSE bpf_headers CONFIGURE_DEPENDS bpf/*.h)
foreach(source bpf/fairlead.bpf.c bpf/features/cache/cache.bpf.c bpf/features/keep/keep.bpf.c)
  get_filename_component(name ${source} NAME_WE)
  add_custom_command(
    OUTPUT ${PROJECT_SOURCE_DIR}/dist/${name}.bpf.o
    DEPENDS bpf/compile.sh ${source} ${bpf_headers}
    COMMAND ${CMAKE_COMMAND} -E env CLANG=${CLANG} LLVM_STRIP=${LLVM_STRIP}
            bash bpf/compile.sh ${source} dist/${name}.bpf.o
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMENT "Building dist/${name}.bpf.o"
    VERBATIM)
  add_custom_target(bpf-${name} ALL DEPENDS ${PROJECT_SOURCE_DIR}/dist/${name}.bpf.o)
endforeach()
