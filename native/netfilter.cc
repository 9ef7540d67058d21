#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "addon.h"
#include "call.h"
#include "netlink.h"

// Reads netfilter's chains.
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

}  // namespace

void exportNetfilter(Napi::Object exports) {
  defineMethods(exports, {{"hasNftChain", hasNftChain}});
}

}  // namespace fairlead
