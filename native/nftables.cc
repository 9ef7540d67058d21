#include <arpa/inet.h>
#include <endian.h>
#include <libnftnl/common.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/nfnetlink.h>
#include <sys/socket.h>

#include "addon.h"
#include "handle.h"
#include "netlink.h"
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

  // Asks for what is in one table, or with no table for the ruleset's generation. `part` is a set
  // or a chain.
  void ask(uint16_t type, uint16_t flags, const NftTableName* table, const std::string& part = {}) {
    alignas(nlmsghdr) char bytes[512] = {};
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

uint64_t bigEndian64(const Attributes& attributes, uint16_t type) {
  const nlattr* attribute = attributes.find(type);
  const bool valid = attribute && mnl_attr_validate(attribute, MNL_TYPE_U64) == 0;
  return valid ? be64toh(mnl_attr_get_u64(attribute)) : 0;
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

// The verdict of an immediate expression, as `nft` writes it.
std::string verdictOf(const Attributes& immediate) {
  const Attributes verdict = immediate.nested(NFTA_IMMEDIATE_DATA).nested(NFTA_DATA_VERDICT);
  const std::string chain = verdict.text(NFTA_VERDICT_CHAIN).value_or("");
  switch (static_cast<int32_t>(ntohl(verdict.number(NFTA_VERDICT_CODE).value_or(UINT32_MAX)))) {
    case NF_ACCEPT:
      return "accept";
    case NF_DROP:
      return "drop";
    case NFT_RETURN:
      return "return";
    case NFT_JUMP:
      return "jump " + chain;
    case NFT_GOTO:
      return "goto " + chain;
    default:
      return "immediate";
  }
}

Napi::Value describeRule(Napi::Env env, const Attributes& rule) {
  const Napi::Array words = Napi::Array::New(env);
  for (const Attributes& expression : rule.nested(NFTA_RULE_EXPRESSIONS).items()) {
    const Attributes data = expression.nested(NFTA_EXPR_DATA);
    std::string word = expression.text(NFTA_EXPR_NAME).value_or("");
    if (word == "immediate")
      word = verdictOf(data);
    else if (word == "match")
      word += " " + data.text(NFTA_MATCH_NAME).value_or("");
    else if (word == "target")
      word += " " + data.text(NFTA_TARGET_NAME).value_or("");
    append(words, Napi::String::New(env, word));
  }
  return Record(env)
      .set("handle", bigEndian64(rule, NFTA_RULE_HANDLE))
      .set("expressions", words)
      .value();
}

Napi::Value describeChain(const Call& call) {
  const NftTableName table(call[0]);
  const std::string name = toNftName(call[1], "chain");
  Nftables& nftables = self<Nftables>(call);
  std::vector<Reply> found;
  try {
    nftables.ask(NFT_MSG_GETTABLE, 0, &table);
    found.push_back(nftables.read().at(0));
    nftables.ask(NFT_MSG_GETCHAIN, 0, &table, name);
    found.push_back(nftables.read().at(0));
  } catch (const Failure& failure) {
    if (failure.code != "ENOENT")
      throw;
    return {};
  }
  const Napi::Array rules = Napi::Array::New(call.Env());
  for (nftables.ask(NFT_MSG_GETRULE, NLM_F_DUMP, &table, name); nftables.listing;) {
    for (const Reply& reply : nftables.read())
      append(rules, describeRule(call.Env(), reply.attributes<nfgenmsg>()));
  }
  const auto policy = found[1].attributes<nfgenmsg>().number(NFTA_CHAIN_POLICY);
  return Record(call.Env())
      .set("tableHandle", bigEndian64(found[0].attributes<nfgenmsg>(), NFTA_TABLE_HANDLE))
      .set("dropPolicy", policy && ntohl(*policy) == NF_DROP)
      .set("rules", rules)
      .value();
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
  size_t count = 0;
  for (const Reply& reply : nftables.read()) {
    const Attributes list = reply.attributes<nfgenmsg>().nested(NFTA_SET_ELEM_LIST_ELEMENTS);
    for (const Attributes& element : list.items()) {
      for (const uint16_t part : {NFTA_SET_ELEM_KEY, NFTA_SET_ELEM_KEY_END, NFTA_SET_ELEM_DATA})
        appendValue(records, element, part);
      if (element.find(NFTA_SET_ELEM_EXPR)) {
        const Attributes counter = element.nested(NFTA_SET_ELEM_EXPR).nested(NFTA_EXPR_DATA);
        append(packets, Napi::Number::New(call.Env(), bigEndian64(counter, NFTA_COUNTER_PACKETS)));
      }
      count++;
    }
  }
  return Record(call.Env())
      .set("count", count)
      .set("records", copyToBuffer(call.Env(), records.data(), records.size()))
      .set("packets", packets)
      .value();
}

}  // namespace

void exportNftables(Napi::Object exports) {
  defineClass(exports.Env(), Nftables::kName,
              {{"commit", commitNftables},
               {"generation", readGeneration},
               {"table", describeTable},
               {"chain", describeChain},
               {"listElements", listElements},
               {"nextElements", nextElements}});
  defineMethods(exports, {{"openNftables", openNftables}});
}

}  // namespace fairlead
