#include <arpa/inet.h>
#include <libnftnl/common.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <sys/socket.h>

#include "addon.h"
#include "handle.h"
#include "netlink.h"
#include "nft_listing.h"
#include "nft_messages.h"

// Reads and writes nftables.
namespace fairlead {
namespace {

// The socket stays open, because closing one waits until the kernel has freed what was deleted.
struct Nftables : Resource {
  static constexpr const char* kName = "Nftables";

  // The next packet of messages, or none if `flags` says not to wait and nothing has come.
  std::vector<Reply> receive(int flags, const std::string& action) {
    int left = TEMP_FAILURE_RETRY(
        recv(mnl_socket_get_fd(socket.get()), buffer.data(), buffer.size(), flags));
    if (left < 0 && errno == EAGAIN)
      return {};
    check(left, action.c_str());
    std::vector<Reply> replies;
    const auto* message = reinterpret_cast<const nlmsghdr*>(buffer.data());
    for (; mnl_nlmsg_ok(message, left); message = mnl_nlmsg_next(message, &left))
      replies.emplace_back(message);
    return replies;
  }

  void send(const void* bytes, size_t size, const std::string& action) {
    if (listing)
      throw Failure{"EBUSY", "cannot " + action + ": a listing is under way"};
    check(mnl_socket_sendto(socket.get(), bytes, size), action.c_str());
  }

  // Asks for what is in one table, or with no table in the whole ruleset. `part` is a set
  // or a chain.
  void ask(uint16_t type, uint16_t flags, const NftTableName* table, const std::string& part = {}) {
    alignas(nlmsghdr) char bytes[1024] = {};
    nlmsghdr* message = nftnl_nlmsg_build_hdr(bytes, type, table ? table->family : 0, flags, 0);
    if (table)
      mnl_attr_put_strz(message, NFTA_TABLE_NAME, table->name.c_str());
    // A rule's chain and an element's set have the same number.
    if (!part.empty())
      mnl_attr_put_strz(message, type == NFT_MSG_GETCHAIN ? +NFTA_CHAIN_NAME : +NFTA_RULE_CHAIN,
                        part.c_str());
    send(message, message->nlmsg_len, "read nftables");
    listing = true;
  }

  // The next part of the answer. `listing` is false after the last.
  std::vector<Reply> read() {
    listing = false;
    std::vector<Reply> replies = receive(0, "read nftables");
    const nlmsghdr* last = replies.back().message();
    if (last->nlmsg_type >= NLMSG_MIN_TYPE) {
      listing = last->nlmsg_flags & NLM_F_MULTI;
      return replies;
    }
    checkOutcome(last, "read nftables");
    replies.pop_back();
    return replies;
  }

  const RouteSocket socket = openRouteSocket(0, NETLINK_NETFILTER);
  std::vector<char> buffer = std::vector<char>(64 * 1024);
  bool listing = false;
};

Napi::Value openNftables(const Call& call) {
  auto nftables = std::make_unique<Nftables>();
  int on = 1;
  check(mnl_socket_setsockopt(nftables->socket.get(), NETLINK_CAP_ACK, &on, sizeof on),
        "open a netlink socket");
  // A transaction is one write, which must fit the buffer. The size is a limit, and takes no
  // memory.
  const int size = 1 << 29;
  setsockopt(mnl_socket_get_fd(nftables->socket.get()), SOL_SOCKET, SO_SNDBUFFORCE, &size,
             sizeof size);
  return wrap(call.Env(), std::move(nftables));
}

// The kernel has run the transaction when the write returns, and answers only what failed.
Napi::Value commitNftables(const Call& call) {
  const NftTableName table(call[0]);
  const std::vector<char> batch = buildNftBatch(table, call[1], call[2]);
  const std::string action = "write the nftables table " + table.name;
  Nftables& nftables = self<Nftables>(call);
  nftables.send(batch.data(), batch.size(), action);

  std::optional<Reply> first;
  bool overrun = false;
  for (;;) {
    try {
      const std::vector<Reply> errors = nftables.receive(MSG_DONTWAIT, action);
      if (errors.empty())
        break;
      first = first.value_or(errors.front());
    } catch (const Failure& failure) {
      if (failure.code != "ENOBUFS")
        throw;
      overrun = true;
    }
  }
  if (!first && !overrun)
    return {};
  const int number = first ? -first->header<nlmsgerr>().error : ENOBUFS;
  const Napi::Error error = systemFailure(number, action).toError(call.Env());
  if (first && first->message()->nlmsg_seq > 0)
    error.Set("command", Napi::Number::New(call.Env(), first->message()->nlmsg_seq - 1));
  throw error;
}

Napi::Value readGeneration(const Call& call) {
  Nftables& nftables = self<Nftables>(call);
  nftables.ask(NFT_MSG_GETGEN, 0, nullptr);
  const Reply reply = nftables.read().at(0);
  return Napi::Number::New(call.Env(),
                           ntohl(reply.attributes<nfgenmsg>().number(NFTA_GEN_ID).value_or(0)));
}

Napi::Value describeTable(const Call& call) {
  const NftTableName table(call[0]);
  Nftables& nftables = self<Nftables>(call);
  std::vector<Reply> found;
  try {
    nftables.ask(NFT_MSG_GETTABLE, 0, &table);
    found = nftables.read();
  } catch (const Failure& failure) {
    if (failure.code != "ENOENT")
      throw;
    return {};
  }
  size_t rules = 0;
  for (nftables.ask(NFT_MSG_GETRULE, NLM_F_DUMP, &table); nftables.listing;)
    rules += nftables.read().size();
  const Attributes attributes = found.at(0).attributes<nfgenmsg>();
  const uint32_t flags = ntohl(attributes.number(NFTA_TABLE_FLAGS).value_or(0));
  return Record(call.Env())
      .set("handle", bigEndian64(attributes, NFTA_TABLE_HANDLE))
      .set("dormant", (flags & NFT_TABLE_F_DORMANT) != 0)
      .set("rules", rules)
      .value();
}

// Empty if the table, or the part of it, does not exist.
Napi::Value list(const Call& call, uint16_t type, uint16_t flags, const NftTableName* table,
                 const std::string& part, void (*appendTo)(Napi::Array, const Reply&)) {
  Nftables& nftables = self<Nftables>(call);
  const Napi::Array found = Napi::Array::New(call.Env());
  try {
    for (nftables.ask(type, flags, table, part); nftables.listing;) {
      for (const Reply& reply : nftables.read())
        appendTo(found, reply);
    }
  } catch (const Failure& failure) {
    if (failure.code != "ENOENT")
      throw;
  }
  return found;
}

std::string toChainOrAll(Napi::Value value) {
  return value.IsUndefined() ? "" : toNftName(value, "chain");
}

Napi::Value listTables(const Call& call) {
  return list(call, NFT_MSG_GETTABLE, NLM_F_DUMP, nullptr, "", appendTable);
}

Napi::Value listChains(const Call& call) {
  const NftTableName table(call[0]);
  const std::string chain = toChainOrAll(call[1]);
  return list(call, NFT_MSG_GETCHAIN, chain.empty() ? NLM_F_DUMP : 0, &table, chain, appendChain);
}

Napi::Value listChainRules(const Call& call) {
  const NftTableName table(call[0]);
  return list(call, NFT_MSG_GETRULE, NLM_F_DUMP, &table, toChainOrAll(call[1]), appendRule);
}

Napi::Value listSets(const Call& call) {
  const NftTableName table(call[0]);
  return list(call, NFT_MSG_GETSET, NLM_F_DUMP, &table, "", appendSet);
}

Napi::Value describeElements(const Call& call) {
  const NftTableName table(call[0]);
  return list(call, NFT_MSG_GETSETELEM, NLM_F_DUMP, &table, toNftName(call[1], "set"),
              appendElements);
}

Napi::Value listElements(const Call& call) {
  const NftTableName table(call[0]);
  const std::string set = toNftName(call[1], "set");
  self<Nftables>(call).ask(NFT_MSG_GETSETELEM, NLM_F_DUMP, &table, set);
  return {};
}

void appendValue(std::vector<uint8_t>& records, const Attributes& element, uint16_t type) {
  if (const nlattr* value = element.nested(type).find(NFTA_DATA_VALUE)) {
    const auto* bytes = static_cast<const uint8_t*>(mnl_attr_get_payload(value));
    records.insert(records.end(), bytes, bytes + mnl_attr_get_payload_len(value));
  }
}

Napi::Value nextElements(const Call& call) {
  Nftables& nftables = self<Nftables>(call);
  if (!nftables.listing)
    return {};
  std::vector<uint8_t> records;
  const Napi::Array packets = Napi::Array::New(call.Env());
  const Napi::Array bytes = Napi::Array::New(call.Env());
  size_t count = 0;
  for (const Reply& reply : nftables.read()) {
    const Attributes list = reply.attributes<nfgenmsg>().nested(NFTA_SET_ELEM_LIST_ELEMENTS);
    for (const Attributes& element : list.items()) {
      for (const uint16_t part : {NFTA_SET_ELEM_KEY, NFTA_SET_ELEM_KEY_END, NFTA_SET_ELEM_DATA})
        appendValue(records, element, part);
      if (element.find(NFTA_SET_ELEM_EXPR)) {
        const Attributes counter = element.nested(NFTA_SET_ELEM_EXPR).nested(NFTA_EXPR_DATA);
        append(packets, Napi::Number::New(call.Env(), bigEndian64(counter, NFTA_COUNTER_PACKETS)));
        append(bytes, Napi::Number::New(call.Env(), bigEndian64(counter, NFTA_COUNTER_BYTES)));
      }
      count++;
    }
  }
  return Record(call.Env())
      .set("count", count)
      .set("records", copyToBuffer(call.Env(), records.data(), records.size()))
      .set("packets", packets)
      .set("bytes", bytes)
      .value();
}

}  // namespace

void exportNftables(Napi::Object exports) {
  defineClass(exports.Env(), Nftables::kName,
              {{"commit", commitNftables},
               {"generation", readGeneration},
               {"table", describeTable},
               {"tables", listTables},
               {"chains", listChains},
               {"rules", listChainRules},
               {"sets", listSets},
               {"elements", describeElements},
               {"listElements", listElements},
               {"nextElements", nextElements}});
  defineMethods(exports, {{"openNftables", openNftables}});
}

}  // namespace fairlead
