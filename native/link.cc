#include <fcntl.h>

#include "addon.h"
#include "pinnable.h"

namespace fairlead {
namespace {

// From Linux 6.6, whose headers Debian 12 does not have.
constexpr uint32_t kTcxIngress = 46;
constexpr uint32_t kTcxEgress = 47;
constexpr uint32_t kTcxLinkType = 11;
constexpr uint32_t kAttachBefore = 1U << 3;

uint64_t linkTarget(const bpf_link_info& info) {
  if (info.type == BPF_LINK_TYPE_CGROUP)
    return info.cgroup.cgroup_id;
  // The TCX member of the union starts with the device's index, as the XDP one does.
  if (info.type == kTcxLinkType || info.type == BPF_LINK_TYPE_XDP)
    return info.xdp.ifindex;
  return 0;
}

Napi::Value linkInfo(const Call& call) {
  const auto info = queryInfo<bpf_link_info>(self<Link>(call).fd);
  return Record(call.Env())
      .set("id", info.id)
      .set("programId", info.prog_id)
      .set("target", linkTarget(info))
      .value();
}

Napi::Value linkUpdate(const Call& call) {
  const Link& link = self<Link>(call);
  const Program& program = unwrap<Program>(call[0], "program");
  check(bpf_link_update(link.fd.get(), program.fd.get(), nullptr), "replace the link's program");
  return {};
}

Napi::Value linkDetach(const Call& call) {
  check(bpf_link_detach(self<Link>(call).fd.get()), "detach the link");
  return {};
}

Napi::Value openLink(const Call& call) {
  return wrap(call.Env(), std::make_unique<Link>(openPinned(toText(call[0], "pinned"), "link")));
}

Napi::Value linkCgroup(const Call& call) {
  const Program& program = unwrap<Program>(call[0], "program");
  const std::string path = toText(call[1], "cgroupPath");
  const auto hook =
      static_cast<bpf_attach_type>(toChoice(call[2], "hook",
                                            {{"connect4", BPF_CGROUP_INET4_CONNECT},
                                             {"connect6", BPF_CGROUP_INET6_CONNECT},
                                             {"getpeername4", BPF_CGROUP_INET4_GETPEERNAME},
                                             {"getpeername6", BPF_CGROUP_INET6_GETPEERNAME},
                                             {"sock_ops", BPF_CGROUP_SOCK_OPS}}));

  const Fd cgroup(check(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open", path));
  Fd link(check(bpf_link_create(program.fd.get(), cgroup.get(), hook, nullptr), "attach to cgroup",
                path));
  return wrap(call.Env(), std::make_unique<Link>(std::move(link)));
}

bpf_attach_type toTcxHook(Napi::Value hook) {
  return static_cast<bpf_attach_type>(
      toChoice(hook, "hook", {{"ingress", kTcxIngress}, {"egress", kTcxEgress}}));
}

Napi::Value linkTcx(const Call& call) {
  const Program& program = unwrap<Program>(call[0], "program");
  const int index = toDeviceIndex(call[1]);
  const bool last = call[3].ToBoolean();
  const bpf_attach_type hook = toTcxHook(call[2]);

  bpf_link_create_opts options;
  initOptions(options);
  // With no program named to go before, that means first.
  options.flags = last ? 0 : kAttachBefore;
  const std::string device = std::to_string(index);
  Fd link(
      check(bpf_link_create(program.fd.get(), index, hook, &options), "attach to device", device));
  return wrap(call.Env(), std::make_unique<Link>(std::move(link)));
}

Napi::Value tcxPrograms(const Call& call) {
  const int index = toDeviceIndex(call[0]);
  uint32_t ids[64];  // The kernel's limit for one hook.
  uint32_t count = std::size(ids);
  check(bpf_prog_query(index, toTcxHook(call[1]), 0, nullptr, ids, &count),
        "list a hook's programs");
  const Napi::Array list = Napi::Array::New(call.Env());
  for (uint32_t i = 0; i < count; i++)
    append(list, Napi::Number::New(call.Env(), ids[i]));
  return list;
}

}  // namespace

void exportLink(Napi::Object exports) {
  defineClass(
      exports.Env(), Link::kName,
      {{"info", linkInfo}, {"update", linkUpdate}, {"detach", linkDetach}, {"pin", pin<Link>}});
  defineMethods(exports, {{"openLink", openLink},
                          {"linkCgroup", linkCgroup},
                          {"linkTcx", linkTcx},
                          {"tcxPrograms", tcxPrograms}});
}

}  // namespace fairlead
