#include "xdp.h"

#include <linux/genetlink.h>
#include <linux/if_link.h>

#include "addon.h"
#include "netlink.h"
#include "pinnable.h"

namespace fairlead {
namespace {

// The "netdev" family is from Linux 6.3, whose headers Debian 12 does not have.
constexpr uint8_t kGetDevice = 1;
constexpr uint16_t kDeviceIndex = 1;
constexpr uint16_t kXdpFeatures = 3;
constexpr uint64_t kTransmit = 1 << 2;

const nlattr* attributeOf(const std::vector<Reply>& replies, uint16_t type, size_t size) {
  const nlattr* found = replies.empty() ? nullptr : replies[0].attributes<genlmsghdr>().find(type);
  return found && mnl_attr_get_payload_len(found) == size ? found : nullptr;
}

// No reply if the kernel has no such family.
std::vector<Reply> describeNetdevFamily() {
  Request request(GENL_ID_CTRL, 0);
  request.putHeader<genlmsghdr>().cmd = CTRL_CMD_GETFAMILY;
  mnl_attr_put_strz(request.message(), CTRL_ATTR_FAMILY_NAME, "netdev");
  try {
    return request.send("find the netdev family", NETLINK_GENERIC);
  } catch (const Failure& failure) {
    if (failure.code != "ENOENT")
      throw;
    return {};
  }
}

Napi::Value transmitsXdp(const Call& call) {
  const int index = toDeviceIndex(call[0]);
  const std::vector<Reply> family = describeNetdevFamily();
  const nlattr* id = attributeOf(family, CTRL_ATTR_FAMILY_ID, sizeof(uint16_t));
  if (!id)
    return {};
  Request request(mnl_attr_get_u16(id), 0);
  request.putHeader<genlmsghdr>().cmd = kGetDevice;
  mnl_attr_put_u32(request.message(), kDeviceIndex, index);
  const std::vector<Reply> replies = request.send("read a device's XDP features", NETLINK_GENERIC);
  const nlattr* features = attributeOf(replies, kXdpFeatures, sizeof(uint64_t));
  return Napi::Boolean::New(call.Env(), features && (mnl_attr_get_u64(features) & kTransmit));
}

Napi::Value linkXdp(const Call& call) {
  const Program& program = unwrap<Program>(call[0], "program");
  const int index = toDeviceIndex(call[1]);
  bpf_link_create_opts options;
  initOptions(options);
  options.flags = XDP_FLAGS_DRV_MODE;
  const std::string device = std::to_string(index);
  Fd link(check(bpf_link_create(program.fd.get(), index, BPF_XDP, &options), "attach XDP to device",
                device));
  return wrap(call.Env(), std::make_unique<Link>(std::move(link)));
}

}  // namespace

RouteSocket openXdpEvents() {
  for (const Reply& family : describeNetdevFamily()) {
    const Attributes groups = family.attributes<genlmsghdr>().nested(CTRL_ATTR_MCAST_GROUPS);
    for (uint16_t i = 1; auto id = groups.nested(i).number(CTRL_ATTR_MCAST_GRP_ID); i++) {
      if (groups.nested(i).text(CTRL_ATTR_MCAST_GRP_NAME) != "mgmt")
        continue;
      RouteSocket socket = openRouteSocket(0, NETLINK_GENERIC);
      check(mnl_socket_setsockopt(socket.get(), NETLINK_ADD_MEMBERSHIP, &*id, sizeof *id),
            "watch the devices' XDP features");
      return socket;
    }
  }
  return {nullptr, mnl_socket_close};
}

uint32_t deviceOfXdpEvent(const nlmsghdr* event) {
  return Attributes(event, sizeof(genlmsghdr)).number(kDeviceIndex).value_or(0);
}

void exportXdp(Napi::Object exports) {
  defineMethods(exports, {{"linkXdp", linkXdp}, {"transmitsXdp", transmitsXdp}});
}

}  // namespace fairlead
