#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "handle.h"
#include "system.h"

// Maps, programs and links: each is a file descriptor that can be pinned.
namespace fairlead {

template <typename Info>
Info queryInfo(const Fd& fd) {
  Info info;
  memset(&info, 0, sizeof info);
  uint32_t size = sizeof info;
  check(bpf_obj_get_info_by_fd(fd.get(), &info, &size), "query a BPF handle");
  return info;
}

struct Map : Resource {
  static constexpr const char* kName = "BpfMap";
  explicit Map(Fd descriptor);

  const Fd fd;
  const bpf_map_info info;
  const std::string name;
  // What the kernel copies for one entry, which for a per-CPU map is more than info.value_size.
  const size_t valueBytes;

  // Kept from the object, since to get a map's BTF back from the kernel takes CAP_SYS_ADMIN.
  struct Types {
    Fd btf;
    uint32_t key, value;
  };
  std::shared_ptr<Types> types;
};

struct Program : Resource {
  static constexpr const char* kName = "BpfProgram";
  explicit Program(Fd descriptor) : fd(std::move(descriptor)) {}

  const Fd fd;
};

struct Link : Resource {
  static constexpr const char* kName = "BpfLink";
  explicit Link(Fd descriptor) : fd(std::move(descriptor)) {}

  const Fd fd;
};

// `kind` is "map", "prog" or "link". Throws EINVAL if another kind is pinned there.
Fd openPinned(const std::string& path, const std::string& kind);

template <typename T>
Napi::Value pin(const Call& call) {
  const std::string path = toText(call[0], "path");
  check(bpf_obj_pin(self<T>(call).fd.get(), path.c_str()), "pin at", path);
  return {};
}

template <typename T>
Napi::Value descriptor(const Call& call) {
  return Napi::Number::New(call.Env(), self<T>(call).fd.get());
}

int possibleCpus();

// A MapShape.
Record describeMap(Napi::Env env, const char* name, const bpf_map_info& info);

}  // namespace fairlead
