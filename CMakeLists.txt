# Run as `npx cmake-js build`, which supplies the N-API headers in CMAKE_JS_INC.
cmake_minimum_required(VERSION 3.18)
project(fairlead LANGUAGES CXX)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The addon: build/Release/fairlead.node. binding.gyp builds the same sources.

find_package(Threads REQUIRED)
find_library(LIBBPF bpf REQUIRED)
find_library(LIBMNL mnl REQUIRED)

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
target_link_libraries(fairlead PRIVATE ${LIBBPF} ${LIBMNL} Threads::Threads)

# The BPF object. It goes to dist/, because the npm tarball carries it and node-gyp empties build/.

find_program(CLANG clang REQUIRED)
find_program(LLVM_STRIP llvm-strip REQUIRED)

set(bpf_object ${PROJECT_SOURCE_DIR}/dist/fairlead.bpf.o)
set(bpf_unstripped ${PROJECT_BINARY_DIR}/fairlead.bpf.debug.o)
file(GLOB bpf_headers CONFIGURE_DEPENDS bpf/*.h)
add_custom_command(
  OUTPUT ${bpf_object}
  BYPRODUCTS ${bpf_unstripped}
  DEPENDS bpf/fairlead.bpf.c ${bpf_headers}
  COMMAND ${CLANG} -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fno-strict-aliasing
          # With -target bpf, clang does not look where Debian keeps <asm/types.h>.
          -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
          -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=. -fdebug-compilation-dir=.
          -c bpf/fairlead.bpf.c -o ${bpf_unstripped}
  COMMAND ${CMAKE_COMMAND} -E make_directory dist
  # Drops DWARF and keeps BTF.
  COMMAND ${LLVM_STRIP} -g ${bpf_unstripped} -o ${bpf_object}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Building dist/fairlead.bpf.o"
  VERBATIM)
add_custom_target(bpf ALL DEPENDS ${bpf_object})
