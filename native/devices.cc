#include <net/if.h>
#include <sys/ioctl.h>
// These must come after the C library's, whose definitions they would otherwise repeat.
#include <linux/ethtool.h>
#include <linux/if_ether.h>
#include <linux/if_tunnel.h>
#include <linux/sockios.h>

#include "addon.h"
#include "call.h"
#include "netlink.h"
#include "system.h"

namespace fairlead {
namespace {

// 0 stands for every device.
int optionalIndex(Napi::Value value) {
  return value.IsUndefined() ? 0 : toDeviceIndex(value);
}

// No replies if the device that the request names is gone.
std::vector<Reply> sendUnlessGone(Request& request, const std::string& action) {
  try {
    return request.send(action);
  } catch (const Failure& failure) {
    if (failure.code != "ENODEV")
      throw;
    return {};
  }
}

// Empty unless it has the length of an Ethernet address.
std::string macAddress(const Attributes& attributes) {
  const nlattr* address = attributes.find(IFLA_ADDRESS);
  if (!address || mnl_attr_get_payload_len(address) != ETH_ALEN)
    return "";
  const auto* octets = static_cast<const uint8_t*>(mnl_attr_get_payload(address));
  char text[3 * ETH_ALEN];
  snprintf(text, sizeof text, "%02x:%02x:%02x:%02x:%02x:%02x", octets[0], octets[1], octets[2],
           octets[3], octets[4], octets[5]);
  return text;
}

// What `ip link` calls external. Each kind of tunnel has an attribute of its own for that.
bool collectsMetadata(const std::string& kind, const Attributes& options) {
  if (kind == "vxlan") {
    const nlattr* flag = options.find(IFLA_VXLAN_COLLECT_METADATA);
    return flag && mnl_attr_get_u8(flag);
  }
  if (kind == "geneve")
    return options.find(IFLA_GENEVE_COLLECT_METADATA);
  if (kind == "ipip" || kind == "ip6tnl")
    return options.find(IFLA_IPTUN_COLLECT_METADATA);
  const bool gre = kind == "gre" || kind == "gretap" || kind == "ip6gre" || kind == "ip6gretap";
  return gre && options.find(IFLA_GRE_COLLECT_METADATA);
}

Napi::Value listLinks(const Call& call) {
  const int index = optionalIndex(call[0]);
  Request request(RTM_GETLINK, index ? 0 : NLM_F_DUMP);
  request.putHeader<ifinfomsg>().ifi_index = index;
  mnl_attr_put_u32(request.message(), IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);

  const Napi::Array list = Napi::Array::New(call.Env());
  for (const Reply& reply : sendUnlessGone(request, "list the network devices")) {
    const auto& link = reply.header<ifinfomsg>();
    const Attributes attributes = reply.attributes<ifinfomsg>();
    const Attributes info = attributes.nested(IFLA_LINKINFO);
    const std::string kind = info.text(IFLA_INFO_KIND).value_or("");
    append(list, Record(call.Env())
                     .set("index", link.ifi_index)
                     .set("name", attributes.text(IFLA_IFNAME).value_or(""))
                     .set("kind", kind)
                     .set("external", collectsMetadata(kind, info.nested(IFLA_INFO_DATA)))
                     .set("mac", macAddress(attributes))
                     .set("mtu", attributes.number(IFLA_MTU).value_or(0))
                     .set("hardware", link.ifi_type)
                     .set("master", attributes.number(IFLA_MASTER).value_or(0))
                     .set("qdisc", attributes.text(IFLA_QDISC).value_or(""))
                     .set("peerElsewhere", attributes.find(IFLA_LINK_NETNSID) != nullptr)
                     .set("up", (link.ifi_flags & IFF_UP) != 0)
                     .value());
  }
  return list;
}

Napi::Value hasHairpin(const Call& call) {
  Request request(RTM_GETLINK, 0);
  request.putHeader<ifinfomsg>().ifi_index = toDeviceIndex(call[0]);
  const std::vector<Reply> replies = sendUnlessGone(request, "read a network device");
  if (replies.empty())
    return {};
  const Attributes info = replies[0].attributes<ifinfomsg>().nested(IFLA_LINKINFO);
  const nlattr* mode = info.nested(IFLA_INFO_SLAVE_DATA).find(IFLA_BRPORT_MODE);
  if (info.text(IFLA_INFO_SLAVE_KIND) != "bridge" || !mode)
    return {};
  return Napi::Boolean::New(call.Env(), mnl_attr_get_u8(mode));
}

Napi::Value listAddresses(const Call& call) {
  Request request(RTM_GETADDR, NLM_F_DUMP);
  request.putHeader<ifaddrmsg>().ifa_index = optionalIndex(call[0]);

  const Napi::Array list = Napi::Array::New(call.Env());
  for (const Reply& reply : sendUnlessGone(request, "list the addresses")) {
    const auto& header = reply.header<ifaddrmsg>();
    const Attributes attributes = reply.attributes<ifaddrmsg>();
    // Where there are both, IFA_ADDRESS is the other end of a point-to-point link.
    const uint16_t own = attributes.find(IFA_LOCAL) ? IFA_LOCAL : IFA_ADDRESS;
    if (const auto address = attributes.address(own, header.ifa_family))
      append(list, Record(call.Env())
                       .set("index", header.ifa_index)
                       .set("address", *address)
                       .set("prefixLength", header.ifa_prefixlen)
                       .set("scope", header.ifa_scope)
                       .set("flags", attributes.number(IFA_FLAGS).value_or(header.ifa_flags))
                       .value());
  }
  return list;
}

Napi::Value hasOffloads(const Call& call) {
  const std::string name = toDeviceName(call[0], "name");
  const Fd any(check(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket"));
  const auto isOn = [&](uint32_t command) {
    ethtool_value value{command, 0};
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_data = reinterpret_cast<char*>(&value);
    return ioctl(any.get(), SIOCETHTOOL, &request) == 0 && value.data;
  };
  return Napi::Boolean::New(call.Env(), isOn(ETHTOOL_GTXCSUM) && isOn(ETHTOOL_GTSO));
}

Napi::Value deleteLink(const Call& call) {
  Request request(RTM_DELLINK, 0);
  request.putHeader<ifinfomsg>().ifi_index = toDeviceIndex(call[0]);
  sendUnlessGone(request, "delete a network device");
  return {};
}

}  // namespace

void exportDevices(Napi::Object exports) {
  defineMethods(exports, {{"links", listLinks},
                          {"hasHairpin", hasHairpin},
                          {"addresses", listAddresses},
                          {"hasOffloads", hasOffloads},
                          {"deleteLink", deleteLink}});
}

}  // namespace fairlead
