#include <arpa/inet.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

#include "addon.h"
#include "call.h"
#include "netlink.h"

// Reads netfilter's chains and connections.
namespace fairlead {
namespace {

Napi::Value hasNftChain(const Call& call) {
  Request request(NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETCHAIN, 0);
  request.putHeader<nfgenmsg>().nfgen_family =
      toChoice(call[0], "family", {{"IPv4", AF_INET}, {"IPv6", AF_INET6}});
  const std::string table = toText(call[1], "table"), chain = toText(call[2], "chain");
  if (table.size() + chain.size() > NFT_NAME_MAXLEN)
    throw outOfRange("table and chain", "at most 256 bytes together");
  mnl_attr_put_strz(request.message(), NFTA_CHAIN_TABLE, table.c_str());
  mnl_attr_put_strz(request.message(), NFTA_CHAIN_NAME, chain.c_str());
  try {
    request.send("look for the chain " + chain, NETLINK_NETFILTER);
    return Napi::Boolean::New(call.Env(), true);
  } catch (const Failure& failure) {
    // The second is from a kernel without nftables.
    if (failure.code != "ENOENT" && failure.code != "EINVAL")
      throw;
    return Napi::Boolean::New(call.Env(), false);
  }
}

Napi::Value listDnatConnections(const Call& call) {
  Request request(NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET, NLM_F_DUMP);
  request.putHeader<nfgenmsg>().nfgen_family = AF_UNSPEC;
  mnl_attr_put_u32(request.message(), CTA_STATUS, htonl(IPS_DST_NAT));
  mnl_attr_put_u32(request.message(), CTA_STATUS_MASK, htonl(IPS_DST_NAT));

  Napi::Array list = Napi::Array::New(call.Env());
  for (const Reply& reply : request.send("list conntrack's connections", NETLINK_NETFILTER)) {
    const int family = reply.header<nfgenmsg>().nfgen_family;
    const Attributes all = reply.attributes<nfgenmsg>(), original = all.nested(CTA_TUPLE_ORIG);
    const nlattr* state =
        all.nested(CTA_PROTOINFO).nested(CTA_PROTOINFO_TCP).find(CTA_PROTOINFO_TCP_STATE);
    const nlattr* port = original.nested(CTA_TUPLE_PROTO).find(CTA_PROTO_DST_PORT);
    const auto address = original.nested(CTA_TUPLE_IP)
                             .address(family == AF_INET ? CTA_IP_V4_DST : CTA_IP_V6_DST, family);
    if (!state || !port || !address || mnl_attr_get_u8(state) >= TCP_CONNTRACK_TIME_WAIT)
      continue;
    append(list, Record(call.Env())
                     .set("addr", *address)
                     .set("port", ntohs(mnl_attr_get_u16(port)))
                     .value());
  }
  return list;
}

}  // namespace

void exportNetfilter(Napi::Object exports) {
  defineMethods(exports, {{"hasNftChain", hasNftChain}, {"dnatConnections", listDnatConnections}});
}

}  // namespace fairlead
