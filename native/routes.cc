#include <arpa/inet.h>
#include <linux/fib_rules.h>

#include "addon.h"
#include "call.h"
#include "netlink.h"

// Routes and routing rules.
namespace fairlead {
namespace {

// Network managers remove routes and rules that they do not know, but not the kernel's.
constexpr uint8_t kOwner = RTPROT_KERNEL;

uint8_t toFamily(Napi::Value value) {
  return toChoice(value, "family", {{"IPv4", AF_INET}, {"IPv6", AF_INET6}});
}

struct Address {
  uint8_t family;
  uint8_t size;
  in6_addr bytes;
};

Address toAddress(Napi::Value value, const char* name) {
  const std::string text = toText(value, name);
  Address address{AF_INET, sizeof(in_addr), {}};
  if (text.find(':') != std::string::npos)
    address = {AF_INET6, sizeof(in6_addr), {}};
  if (inet_pton(address.family, text.c_str(), &address.bytes) != 1)
    throw wrongType(name, "an IP address");
  return address;
}

void putAddress(Request& request, uint16_t type, const Address& address) {
  mnl_attr_put(request.message(), type, address.size, &address.bytes);
}

rtmsg& putDestination(Request& request, Napi::Value value) {
  const Address address = toAddress(value, "address");
  rtmsg& header = request.putHeader<rtmsg>();
  header.rtm_family = address.family;
  header.rtm_dst_len = 8 * address.size;
  putAddress(request, RTA_DST, address);
  return header;
}

Napi::Value describeRoute(Napi::Env env, const Reply& reply) {
  const auto& header = reply.header<rtmsg>();
  const Attributes attributes = reply.attributes<rtmsg>();
  return Record(env)
      .set("table", attributes.number(RTA_TABLE).value_or(header.rtm_table))
      .set("address", attributes.address(RTA_DST, header.rtm_family).value_or(""))
      .set("prefixLength", header.rtm_dst_len)
      .set("index", attributes.number(RTA_OIF).value_or(0))
      .set("local", header.rtm_type == RTN_LOCAL)
      .set("source", attributes.address(RTA_PREFSRC, header.rtm_family).value_or(""))
      .value();
}

Napi::Value listRoutes(const Call& call) {
  Request request(RTM_GETROUTE, NLM_F_DUMP);
  const uint8_t family = toFamily(call[0]);
  rtmsg& filter = request.putHeader<rtmsg>();
  filter.rtm_family = family;
  if (call[1].IsUndefined())
    filter.rtm_protocol = kOwner;
  else
    mnl_attr_put_u32(request.message(), RTA_OIF, toDeviceIndex(call[1]));

  const Napi::Array list = Napi::Array::New(call.Env());
  for (const Reply& reply : request.send("list the routes")) {
    // A kernel without the family lists every other. A clone is a learnt MTU or redirect.
    const auto& header = reply.header<rtmsg>();
    if (header.rtm_family == family && !(header.rtm_flags & RTM_F_CLONED))
      append(list, describeRoute(call.Env(), reply));
  }
  return list;
}

// No route, one of type unreachable, prohibit or blackhole, a table that was never used, and a
// kernel without IPv6.
bool meansNoRoute(const Failure& failure) {
  for (const char* code :
       {"ENETUNREACH", "EHOSTUNREACH", "EACCES", "EINVAL", "ENOENT", "ENOTSUP", "EOPNOTSUPP"})
    if (failure.code == code)
      return true;
  return false;
}

bool isDefaultRoute(const Reply& reply) {
  return reply.header<rtmsg>().rtm_dst_len == 0;
}

// A node may have a million routes, so they are never all listed. IPv4's come in order of address
// and then of metric. In IPv6, the unspecified address matches the default route.
std::vector<Reply> firstRoutes(uint8_t family) {
  Request request(RTM_GETROUTE, family == AF_INET ? NLM_F_DUMP : 0);
  rtmsg& header = request.putHeader<rtmsg>();
  header.rtm_family = family;
  if (family == AF_INET6) {
    header.rtm_flags = RTM_F_FIB_MATCH;
    return request.send("find the default route");
  }
  header.rtm_table = RT_TABLE_MAIN;
  return request.send("find the default route", NETLINK_ROUTE, [](const Reply& reply) {
    return isDefaultRoute(reply) || reply.attributes<rtmsg>().number(RTA_DST).value_or(0) != 0;
  });
}

void appendDevices(Napi::Array list, const Attributes& route) {
  if (const auto index = route.number(RTA_OIF))
    append(list, Napi::Number::New(list.Env(), *index));
  const nlattr* paths = route.find(RTA_MULTIPATH);
  int left = paths ? mnl_attr_get_payload_len(paths) : 0;
  auto* hop = static_cast<rtnexthop*>(paths ? mnl_attr_get_payload(paths) : nullptr);
  for (; left >= int{sizeof(rtnexthop)} && RTNH_OK(hop, left); hop = RTNH_NEXT(hop)) {
    append(list, Napi::Number::New(list.Env(), hop->rtnh_ifindex));
    left -= RTNH_ALIGN(hop->rtnh_len);
  }
}

Napi::Value defaultDevices(const Call& call) {
  const uint8_t family = toFamily(call[0]);
  const Napi::Array list = Napi::Array::New(call.Env());
  try {
    for (const Reply& reply : firstRoutes(family))
      if (isDefaultRoute(reply) && reply.header<rtmsg>().rtm_type == RTN_UNICAST)
        appendDevices(list, reply.attributes<rtmsg>());
  } catch (const Failure& failure) {
    if (!meansNoRoute(failure))
      throw;
  }
  return list;
}

Napi::Value findRoute(const Call& call) {
  Request request(RTM_GETROUTE, 0);
  const bool ipv4 = putDestination(request, call[0]).rtm_family == AF_INET;
  mnl_attr_put_u8(request.message(), RTA_IP_PROTO, ipv4 ? +IPPROTO_ICMP : +IPPROTO_ICMPV6);
  try {
    return describeRoute(call.Env(), request.send("find a route").at(0));
  } catch (const Failure& failure) {
    if (meansNoRoute(failure))
      return {};
    throw;
  }
}

Napi::Value deleteRoute(const Call& call) {
  const Fields route(call[0], "route");
  Request request(RTM_DELROUTE, 0);
  putDestination(request, route["address"]).rtm_scope = RT_SCOPE_NOWHERE;
  mnl_attr_put_u32(request.message(), RTA_TABLE, route.integer("table", UINT32_MAX));
  request.send("delete a route");
  return {};
}

uint16_t firstPort(const Attributes& attributes, uint16_t type) {
  const nlattr* range = attributes.find(type);
  if (!range || mnl_attr_get_payload_len(range) != sizeof(fib_rule_port_range))
    return 0;
  return static_cast<const fib_rule_port_range*>(mnl_attr_get_payload(range))->start;
}

Napi::Value listRules(const Call& call) {
  Request request(RTM_GETRULE, NLM_F_DUMP);
  const uint8_t family = toFamily(call[0]);
  request.putHeader<fib_rule_hdr>().family = family;

  const Napi::Array list = Napi::Array::New(call.Env());
  for (const Reply& reply : request.send("list the routing rules")) {
    const auto& header = reply.header<fib_rule_hdr>();
    const Attributes attributes = reply.attributes<fib_rule_hdr>();
    const nlattr* protocol = attributes.find(FRA_IP_PROTO);
    const nlattr* owner = attributes.find(FRA_PROTOCOL);
    if (header.family != family || !owner || mnl_attr_get_u8(owner) != kOwner)
      continue;
    append(list, Record(call.Env())
                     .set("priority", attributes.number(FRA_PRIORITY).value_or(0))
                     .set("invert", (header.flags & FIB_RULE_INVERT) != 0)
                     .set("iif", attributes.text(FRA_IIFNAME).value_or(""))
                     .set("protocol", protocol ? mnl_attr_get_u8(protocol) : 0)
                     .set("dport", firstPort(attributes, FRA_DPORT_RANGE))
                     .set("table", attributes.number(FRA_TABLE).value_or(0))
                     .set("goto", attributes.number(FRA_GOTO).value_or(0))
                     .value());
  }
  return list;
}

void putPort(Request& request, uint16_t type, uint16_t port) {
  const fib_rule_port_range range{port, port};
  if (port)
    mnl_attr_put(request.message(), type, sizeof range, &range);
}

void putRule(Request& request, const Call& call) {
  const Fields rule(call[1], "rule");
  const uint32_t table = rule.integer("table", UINT32_MAX);
  const uint32_t target = rule.integer("goto", UINT32_MAX);
  auto& header = request.putHeader<fib_rule_hdr>();
  header.family = toFamily(call[0]);
  header.flags = rule["invert"].ToBoolean() ? FIB_RULE_INVERT : 0;
  header.action = table ? FR_ACT_TO_TBL : target ? FR_ACT_GOTO : FR_ACT_NOP;

  nlmsghdr* message = request.message();
  mnl_attr_put_u8(message, FRA_PROTOCOL, kOwner);
  mnl_attr_put_u32(message, FRA_PRIORITY, rule.integer("priority", UINT32_MAX));
  if (table || target)
    mnl_attr_put_u32(message, table ? FRA_TABLE : FRA_GOTO, table ? table : target);
  if (const std::string iif = toDeviceName(rule["iif"], "iif"); !iif.empty())
    mnl_attr_put_strz(message, FRA_IIFNAME, iif.c_str());
  if (const uint8_t protocol = rule.integer("protocol", UINT8_MAX))
    mnl_attr_put_u8(message, FRA_IP_PROTO, protocol);
  putPort(request, FRA_DPORT_RANGE, rule.integer("dport", UINT16_MAX));
}

Napi::Value deleteRule(const Call& call) {
  Request request(RTM_DELRULE, 0);
  putRule(request, call);
  request.send("delete a routing rule");
  return {};
}

}  // namespace

void exportRoutes(Napi::Object exports) {
  defineMethods(exports, {{"routes", listRoutes},
                          {"findRoute", findRoute},
                          {"defaultDevices", defaultDevices},
                          {"deleteRoute", deleteRoute},
                          {"rules", listRules},
                          {"deleteRule", deleteRule}});
}

}  // namespace fairlead
