#include <arpa/inet.h>
#include <net/if.h>

#include "addon.h"
#include "call.h"
#include "netlink.h"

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

Napi::Value listLinks(const Call& call) {
  const int index = optionalIndex(call[0]);
  Request request(RTM_GETLINK, index ? 0 : NLM_F_DUMP);
  request.putHeader<ifinfomsg>().ifi_index = index;
  mnl_attr_put_u32(request.message(), IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);

  const Napi::Array list = Napi::Array::New(call.Env());
  for (const Reply& reply : sendUnlessGone(request, "list the network devices")) {
    const auto& link = reply.header<ifinfomsg>();
    const Attributes attributes = reply.attributes<ifinfomsg>();
    append(list,
           Record(call.Env())
               .set("index", link.ifi_index)
               .set("name", attributes.text(IFLA_IFNAME).value_or(""))
               .set("kind", attributes.nested(IFLA_LINKINFO).text(IFLA_INFO_KIND).value_or(""))
               .set("hardware", link.ifi_type)
               .set("master", attributes.number(IFLA_MASTER).value_or(0))
               .set("up", (link.ifi_flags & IFF_UP) != 0)
               .value());
  }
  return list;
}

// Nothing if it is not an IP address.
std::optional<std::string> localAddress(int family, const Attributes& attributes) {
  // Where there are both, IFA_ADDRESS is the other end of a point-to-point link.
  const nlattr* address = attributes.find(IFA_LOCAL);
  if (!address)
    address = attributes.find(IFA_ADDRESS);
  const size_t size = family == AF_INET ? sizeof(in_addr) : sizeof(in6_addr);
  char text[INET6_ADDRSTRLEN];
  if (!address || mnl_attr_get_payload_len(address) != size ||
      !inet_ntop(family, mnl_attr_get_payload(address), text, sizeof text))
    return std::nullopt;
  return text;
}

Napi::Value listAddresses(const Call& call) {
  Request request(RTM_GETADDR, NLM_F_DUMP);
  request.putHeader<ifaddrmsg>().ifa_index = optionalIndex(call[0]);

  const Napi::Array list = Napi::Array::New(call.Env());
  for (const Reply& reply : sendUnlessGone(request, "list the addresses")) {
    const auto& header = reply.header<ifaddrmsg>();
    const Attributes attributes = reply.attributes<ifaddrmsg>();
    if (const auto address = localAddress(header.ifa_family, attributes))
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

}  // namespace

void exportDevices(Napi::Object exports) {
  defineMethods(exports, {{"links", listLinks}, {"addresses", listAddresses}});
}

}  // namespace fairlead
