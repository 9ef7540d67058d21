#include <arpa/inet.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <unistd.h>

#include "addon.h"
#include "handle.h"
#include "netlink.h"

// Lists, finds, creates and deletes conntrack's entries.
namespace fairlead {
namespace {

// The kernel keeps these bits of CTA_FILTER out of its public headers.
constexpr uint32_t kFilterProtocol = 1 << 3, kFilterSourcePort = 1 << 4;

// The sockets stay open, because closing one can wait for RCU. A listing has its own, so that
// entries can be changed while it is under way.
struct Conntrack : Resource {
  static constexpr const char* kName = "Conntrack";

  // Adds the entries of the next packet of messages. False if the answer has ended.
  bool receive(const RouteSocket& from, std::vector<Reply>& entries, const char* action) {
    int left = check(
        TEMP_FAILURE_RETRY(mnl_socket_recvfrom(from.get(), buffer.data(), buffer.size())), action);
    const auto* message = reinterpret_cast<const nlmsghdr*>(buffer.data());
    for (; mnl_nlmsg_ok(message, left); message = mnl_nlmsg_next(message, &left)) {
      if (message->nlmsg_type < NLMSG_MIN_TYPE) {
        checkOutcome(message, action);
        return false;
      }
      entries.emplace_back(message);
    }
    return true;
  }

  // Nothing if the kernel answers with the error `expected`.
  std::optional<std::vector<Reply>> ask(const nlmsghdr* request, const char* action,
                                        const char* expected) {
    check(mnl_socket_sendto(requests.get(), request, request->nlmsg_len), action);
    std::vector<Reply> entries;
    try {
      while (receive(requests, entries, action)) {
      }
    } catch (const Failure& failure) {
      if (failure.code != expected)
        throw;
      return std::nullopt;
    }
    return entries;
  }

  std::vector<Reply> nextListed() {
    std::vector<Reply> entries;
    // An error ends the listing too.
    listing = false;
    listing = receive(listings, entries, "list conntrack's entries");
    return entries;
  }

  const RouteSocket requests = openRouteSocket(0, NETLINK_NETFILTER);
  const RouteSocket listings = openRouteSocket(0, NETLINK_NETFILTER);
  std::vector<char> buffer = std::vector<char>(32 * 1024);
  bool listing = false;
};

uint8_t toTransport(Napi::Value value) {
  return toChoice(value, "protocol",
                  {{"tcp", IPPROTO_TCP}, {"udp", IPPROTO_UDP}, {"sctp", IPPROTO_SCTP}});
}

struct CtEnd {
  CtEnd(const Fields& tuple, const char* addressName, const char* portName)
      : port(htons(tuple.integer(portName, UINT16_MAX))) {
    const std::string text = toText(tuple[addressName], addressName);
    ipv4 = text.find(':') == std::string::npos;
    if (inet_pton(family(), text.c_str(), &address) != 1)
      throw outOfRange(addressName, "an IP address");
  }

  int family() const { return ipv4 ? AF_INET : AF_INET6; }
  void putAddress(nlmsghdr* message, uint16_t ifIpv4, uint16_t ifIpv6) const {
    mnl_attr_put(message, ipv4 ? ifIpv4 : ifIpv6, ipv4 ? sizeof(in_addr) : sizeof address,
                 &address);
  }

  uint16_t port;
  bool ipv4;
  in6_addr address;
};

struct CtTuple {
  explicit CtTuple(const Fields& tuple)
      : protocol(toTransport(tuple["protocol"])),
        zone(tuple["zone"].IsUndefined() ? 0 : htons(tuple.integer("zone", UINT16_MAX))),
        source(tuple, "src", "sport"),
        destination(tuple, "dst", "dport") {
    if (source.ipv4 != destination.ipv4)
      throw outOfRange("src and dst", "of one family");
  }

  uint8_t protocol;
  uint16_t zone;
  CtEnd source, destination;
};

class CtRequest : public Request {
 public:
  CtRequest(uint16_t type, uint16_t flags, int family)
      : Request(NFNL_SUBSYS_CTNETLINK << 8 | type, flags) {
    putHeader<nfgenmsg>().nfgen_family = family;
  }

  // For the entry that has this tuple in either direction.
  CtRequest(uint16_t type, const CtTuple& tuple) : CtRequest(type, 0, tuple.source.family()) {
    putTuple(CTA_TUPLE_ORIG, tuple, 0);
    if (tuple.zone)
      mnl_attr_put_u16(message(), CTA_ZONE, tuple.zone);
  }

  template <typename Fill>
  void nest(uint16_t type, Fill fill) {
    nlattr* start = mnl_attr_nest_start(message(), type);
    fill();
    mnl_attr_nest_end(message(), start);
  }

  void putTuple(uint16_t type, const CtTuple& tuple, uint16_t zone) {
    nest(type, [&] {
      nest(CTA_TUPLE_IP, [&] {
        tuple.source.putAddress(message(), CTA_IP_V4_SRC, CTA_IP_V6_SRC);
        tuple.destination.putAddress(message(), CTA_IP_V4_DST, CTA_IP_V6_DST);
      });
      nest(CTA_TUPLE_PROTO, [&] {
        mnl_attr_put_u8(message(), CTA_PROTO_NUM, tuple.protocol);
        mnl_attr_put_u16(message(), CTA_PROTO_SRC_PORT, tuple.source.port);
        mnl_attr_put_u16(message(), CTA_PROTO_DST_PORT, tuple.destination.port);
      });
      if (zone)
        mnl_attr_put_u16(message(), CTA_TUPLE_ZONE, zone);
    });
  }

  void putNat(uint16_t type, const CtEnd& to) {
    nest(type, [&] {
      to.putAddress(message(), CTA_NAT_V4_MINIP, CTA_NAT_V6_MINIP);
      nest(CTA_NAT_PROTO, [&] { mnl_attr_put_u16(message(), CTA_PROTONAT_PORT_MIN, to.port); });
    });
  }
};

// Zero if it is absent.
uint64_t ctNumber(const Attributes& attributes, uint16_t type) {
  const nlattr* attribute = attributes.find(type);
  uint64_t number = 0;
  for (size_t i = 0; attribute && i < mnl_attr_get_payload_len(attribute); i++)
    number = number << 8 | static_cast<const uint8_t*>(mnl_attr_get_payload(attribute))[i];
  return number;
}

// Empty for a protocol that has no ports.
Napi::Value describeCtTuple(Napi::Env env, const Reply& reply, uint16_t type) {
  const int family = reply.header<nfgenmsg>().nfgen_family;
  const Attributes all = reply.attributes<nfgenmsg>(), tuple = all.nested(type);
  const Attributes ip = tuple.nested(CTA_TUPLE_IP), ports = tuple.nested(CTA_TUPLE_PROTO);
  const auto src = ip.address(family == AF_INET ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, family);
  const auto dst = ip.address(family == AF_INET ? CTA_IP_V4_DST : CTA_IP_V6_DST, family);
  const uint64_t number = ctNumber(ports, CTA_PROTO_NUM);
  if (!src || !dst || (number != IPPROTO_TCP && number != IPPROTO_UDP && number != IPPROTO_SCTP))
    return {};
  return Record(env)
      .set("protocol", std::string(number == IPPROTO_TCP   ? "tcp"
                                   : number == IPPROTO_UDP ? "udp"
                                                           : "sctp"))
      .set("src", *src)
      .set("dst", *dst)
      .set("sport", ctNumber(ports, CTA_PROTO_SRC_PORT))
      .set("dport", ctNumber(ports, CTA_PROTO_DST_PORT))
      .set("zone", ctNumber(all, CTA_ZONE) | ctNumber(tuple, CTA_TUPLE_ZONE))
      .value();
}

Napi::Value describeCtEntry(Napi::Env env, const Reply& reply) {
  const Napi::Value original = describeCtTuple(env, reply, CTA_TUPLE_ORIG);
  if (original.IsEmpty())
    return {};
  const Attributes all = reply.attributes<nfgenmsg>(), info = all.nested(CTA_PROTOINFO);
  return Record(env)
      .set("original", original)
      .set("reply", describeCtTuple(env, reply, CTA_TUPLE_REPLY))
      .set("status", ctNumber(all, CTA_STATUS))
      .set("seconds", ctNumber(all, CTA_TIMEOUT))
      .set("mark", ctNumber(all, CTA_MARK))
      .set("state", ctNumber(info.nested(CTA_PROTOINFO_TCP), CTA_PROTOINFO_TCP_STATE) |
                        ctNumber(info.nested(CTA_PROTOINFO_SCTP), CTA_PROTOINFO_SCTP_STATE))
      .set("startedMs", ctNumber(all.nested(CTA_TIMESTAMP), CTA_TIMESTAMP_START) / 1000000)
      .value();
}

Napi::Value openConntrack(const Call& call) {
  return wrap(call.Env(), std::make_unique<Conntrack>());
}

// Addresses are no part of the filter, since the kernel inverts its match for IPv6.
Napi::Value listCtEntries(const Call& call) {
  const Fields filter(call[0], "filter");
  CtRequest request(IPCTNL_MSG_CT_GET, NLM_F_DUMP,
                    toChoice(filter["family"], "family", {{"IPv4", AF_INET}, {"IPv6", AF_INET6}}));
  nlmsghdr* message = request.message();
  if (const uint32_t status = filter.integer("status", UINT32_MAX)) {
    const uint32_t without =
        filter["without"].IsUndefined() ? 0 : filter.integer("without", UINT32_MAX);
    mnl_attr_put_u32(message, CTA_STATUS, htonl(status));
    mnl_attr_put_u32(message, CTA_STATUS_MASK, htonl(status | without));
  }
  if (!filter["protocol"].IsUndefined()) {
    const bool hasPort = !filter["replyPort"].IsUndefined();
    request.nest(CTA_TUPLE_REPLY, [&] {
      request.nest(CTA_TUPLE_PROTO, [&] {
        mnl_attr_put_u8(message, CTA_PROTO_NUM, toTransport(filter["protocol"]));
        if (hasPort)
          mnl_attr_put_u16(message, CTA_PROTO_SRC_PORT,
                           htons(filter.integer("replyPort", UINT16_MAX)));
      });
    });
    request.nest(CTA_FILTER, [&] {
      mnl_attr_put_u32(message, CTA_FILTER_REPLY_FLAGS,
                       kFilterProtocol | (hasPort ? kFilterSourcePort : 0));
    });
  }
  Conntrack& conntrack = self<Conntrack>(call);
  while (conntrack.listing)
    conntrack.nextListed();
  check(mnl_socket_sendto(conntrack.listings.get(), message, message->nlmsg_len),
        "list conntrack's entries");
  conntrack.listing = true;
  return {};
}

Napi::Value nextCtEntries(const Call& call) {
  Conntrack& conntrack = self<Conntrack>(call);
  if (!conntrack.listing)
    return {};
  const Napi::Array entries = Napi::Array::New(call.Env());
  for (const Reply& reply : conntrack.nextListed()) {
    if (const Napi::Value entry = describeCtEntry(call.Env(), reply); !entry.IsEmpty())
      append(entries, entry);
  }
  return entries;
}

Napi::Value findCtEntry(const Call& call) {
  CtRequest request(IPCTNL_MSG_CT_GET, CtTuple(Fields(call[0], "tuple")));
  const auto found =
      self<Conntrack>(call).ask(request.message(), "find a conntrack entry", "ENOENT");
  return found && !found->empty() ? describeCtEntry(call.Env(), found->front()) : Napi::Value();
}

Napi::Value deleteCtEntry(const Call& call) {
  CtRequest request(IPCTNL_MSG_CT_DELETE, CtTuple(Fields(call[0], "tuple")));
  const auto done =
      self<Conntrack>(call).ask(request.message(), "delete a conntrack entry", "ENOENT");
  return Napi::Boolean::New(call.Env(), done.has_value());
}

// The kernel takes the reply's tuple as it is before NAT, and then applies the NAT to it.
Napi::Value createCtEntry(const Call& call) {
  const Fields entry(call[0], "entry");
  const CtTuple original(Fields(entry["original"], "original"));
  const CtTuple reply(Fields(entry["reply"], "reply"));
  if (reply.source.ipv4 != original.source.ipv4 || reply.protocol != original.protocol ||
      (reply.zone && reply.zone != original.zone))
    throw outOfRange("reply", "of the original's family and protocol, and in its zone or none");
  CtTuple untranslated = original;
  std::swap(untranslated.source, untranslated.destination);

  CtRequest request(IPCTNL_MSG_CT_NEW, NLM_F_CREATE | NLM_F_EXCL, original.source.family());
  nlmsghdr* message = request.message();
  request.putTuple(CTA_TUPLE_ORIG, original, reply.zone ? 0 : original.zone);
  request.putTuple(CTA_TUPLE_REPLY, untranslated, 0);
  if (reply.zone)
    mnl_attr_put_u16(message, CTA_ZONE, reply.zone);
  request.putNat(CTA_NAT_DST, reply.source);
  request.putNat(CTA_NAT_SRC, reply.destination);
  mnl_attr_put_u32(message, CTA_STATUS, htonl(entry.integer("status", UINT32_MAX) | IPS_CONFIRMED));
  mnl_attr_put_u32(message, CTA_TIMEOUT, htonl(entry.integer("seconds", UINT32_MAX)));
  mnl_attr_put_u32(message, CTA_MARK, htonl(entry.integer("mark", UINT32_MAX)));
  if (original.protocol == IPPROTO_TCP) {
    const uint8_t flags = entry["liberal"].ToBoolean() ? IP_CT_TCP_FLAG_BE_LIBERAL : 0;
    const nf_ct_tcp_flags both = {flags, flags};
    request.nest(CTA_PROTOINFO, [&] {
      request.nest(CTA_PROTOINFO_TCP, [&] {
        mnl_attr_put_u8(message, CTA_PROTOINFO_TCP_STATE, entry.integer("state", UINT8_MAX));
        mnl_attr_put(message, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof both, &both);
        mnl_attr_put(message, CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof both, &both);
      });
    });
  }
  const auto done = self<Conntrack>(call).ask(message, "create a conntrack entry", "EEXIST");
  return Napi::Boolean::New(call.Env(), done.has_value());
}

Napi::Value loosenCtEntry(const Call& call) {
  CtRequest request(IPCTNL_MSG_CT_NEW, CtTuple(Fields(call[0], "tuple")));
  const nf_ct_tcp_flags both = {IP_CT_TCP_FLAG_BE_LIBERAL, IP_CT_TCP_FLAG_BE_LIBERAL};
  request.nest(CTA_PROTOINFO, [&] {
    request.nest(CTA_PROTOINFO_TCP, [&] {
      mnl_attr_put(request.message(), CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof both, &both);
      mnl_attr_put(request.message(), CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof both, &both);
    });
  });
  const auto done =
      self<Conntrack>(call).ask(request.message(), "change a conntrack entry", "ENOENT");
  return Napi::Boolean::New(call.Env(), done.has_value());
}

}  // namespace

void exportConntrack(Napi::Object exports) {
  defineClass(exports.Env(), Conntrack::kName,
              {{"list", listCtEntries},
               {"nextEntries", nextCtEntries},
               {"find", findCtEntry},
               {"create", createCtEntry},
               {"loosen", loosenCtEntry},
               {"delete", deleteCtEntry}});
  defineMethods(exports, {{"openConntrack", openConntrack}});
}

}  // namespace fairlead
