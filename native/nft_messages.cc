#include "nft_messages.h"

#include <arpa/inet.h>
#include <libnftnl/chain.h>
#include <libnftnl/rule.h>
#include <libnftnl/set.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "nft_expression.h"

namespace fairlead {
namespace {

// A nested attribute holds at most 64 KiB. These bounds keep every message below that.
constexpr size_t kMessageBytes = 64 * 1024;
constexpr size_t kElementsPerMessage = 200;
constexpr size_t kMaxExpressions = 128;
constexpr uint32_t kMaxKeyBytes = 64;

class Batch {
 public:
  Batch(const NftTableName& name, uint32_t generation) : table(name) {
    nlmsghdr* message = nftnl_batch_begin(scratch_.data(), 0);
    if (generation)
      mnl_attr_put_u32(message, NFNL_BATCH_GENID, htonl(generation));
    add(message);
  }

  // Valid until `add`.
  nlmsghdr* begin(uint16_t type, uint16_t flags = 0) {
    return nftnl_nlmsg_build_hdr(scratch_.data(), type, table.family, flags, sequence);
  }

  void add(const nlmsghdr* message) {
    bytes_.insert(bytes_.end(), scratch_.data(), scratch_.data() + message->nlmsg_len);
    memset(scratch_.data(), 0, message->nlmsg_len);
  }

  // The kernel checks a batch that has no end, and then undoes it.
  std::vector<char> finish(bool dryRun) {
    if (!dryRun)
      add(nftnl_batch_end(scratch_.data(), 0));
    return std::move(bytes_);
  }

  const NftTableName& table;
  uint32_t sequence = 0;

 private:
  std::vector<char> scratch_ = std::vector<char>(kMessageBytes);
  std::vector<char> bytes_;
};

Napi::Array toArray(Napi::Value value, const char* name) {
  if (!value.IsArray())
    throw wrongType(name, "an array");
  return value.As<Napi::Array>();
}

Bytes toUserData(Napi::Value value) {
  const Bytes bytes = toBytes(value, "userData");
  if (bytes.size == 0 || bytes.size > NFT_USERDATA_MAXLEN)
    throw outOfRange("userData", "from 1 to 256 bytes");
  return bytes;
}

// The table's name is attribute 1 of every kind of message.
void putTable(Batch& batch, uint16_t type, uint16_t flags) {
  nlmsghdr* message = batch.begin(type, flags);
  mnl_attr_put_strz(message, NFTA_TABLE_NAME, batch.table.name.c_str());
  batch.add(message);
}

void putChain(Batch& batch, const Fields& command, uint16_t type, uint16_t flags) {
  const auto chain = ownNft(nftnl_chain_alloc(), nftnl_chain_free);
  nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_TABLE, batch.table.name.c_str());
  nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_NAME, toNftName(command["chain"], "chain").c_str());
  if (!command["base"].IsUndefined()) {
    const Fields base(command["base"], "base");
    if (!base["priority"].IsNumber())
      throw wrongType("priority", "a number");
    nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_TYPE, toNftName(base["type"], "type").c_str());
    nftnl_chain_set_s32(chain.get(), NFTNL_CHAIN_PRIO, base["priority"].As<Napi::Number>());
    nftnl_chain_set_u32(chain.get(), NFTNL_CHAIN_HOOKNUM,
                        toChoice(base["hook"], "hook",
                                 {{"prerouting", NF_INET_PRE_ROUTING},
                                  {"input", NF_INET_LOCAL_IN},
                                  {"forward", NF_INET_FORWARD},
                                  {"output", NF_INET_LOCAL_OUT},
                                  {"postrouting", NF_INET_POST_ROUTING}}));
  }
  nlmsghdr* message = batch.begin(type, flags);
  nftnl_chain_nlmsg_build_payload(message, chain.get());
  batch.add(message);
}

NftObject<nftnl_rule> ruleInChain(const Batch& batch, const Fields& command) {
  auto rule = ownNft(nftnl_rule_alloc(), nftnl_rule_free);
  nftnl_rule_set_str(rule.get(), NFTNL_RULE_TABLE, batch.table.name.c_str());
  nftnl_rule_set_str(rule.get(), NFTNL_RULE_CHAIN, toNftName(command["chain"], "chain").c_str());
  return rule;
}

uint64_t toRuleHandle(Napi::Value value, const char* name) {
  return toInteger(value, name, 1, UINT32_MAX);
}

// With no handle, a deletion empties the chain.
void putRuleDeletion(Batch& batch, const Fields& command, bool all) {
  const auto rule = ruleInChain(batch, command);
  if (!all)
    nftnl_rule_set_u64(rule.get(), NFTNL_RULE_HANDLE, toRuleHandle(command["handle"], "handle"));
  nlmsghdr* message = batch.begin(NFT_MSG_DELRULE);
  nftnl_rule_nlmsg_build_payload(message, rule.get());
  batch.add(message);
}

void putRule(Batch& batch, const Fields& command) {
  const auto rule = ruleInChain(batch, command);
  const bool last = command["before"].IsUndefined();
  if (!last)
    nftnl_rule_set_u64(rule.get(), NFTNL_RULE_POSITION, toRuleHandle(command["before"], "before"));
  if (!command["matchProtocol"].IsUndefined()) {
    nftnl_rule_set_u32(rule.get(), NFTNL_RULE_COMPAT_PROTO, command.integer("matchProtocol", 255));
    nftnl_rule_set_u32(rule.get(), NFTNL_RULE_COMPAT_FLAGS, 0);
  }
  const Napi::Array expressions = toArray(command["expressions"], "expressions");
  if (expressions.Length() > kMaxExpressions)
    throw outOfRange("expressions", "at most 128");
  for (uint32_t i = 0; i < expressions.Length() && i < kMaxExpressions; i++)
    nftnl_rule_add_expr(rule.get(), toNftExpression(expressions[i]).release());
  nlmsghdr* message = batch.begin(NFT_MSG_NEWRULE, NLM_F_CREATE | (last ? NLM_F_APPEND : 0));
  nftnl_rule_nlmsg_build_payload(message, rule.get());
  batch.add(message);
}

NftObject<nftnl_set> namedSet(const Batch& batch, const Fields& command) {
  auto set = ownNft(nftnl_set_alloc(), nftnl_set_free);
  nftnl_set_set_str(set.get(), NFTNL_SET_TABLE, batch.table.name.c_str());
  nftnl_set_set_str(set.get(), NFTNL_SET_NAME, toNftName(command["set"], "set").c_str());
  return set;
}

void putSet(Batch& batch, const Fields& command) {
  const auto set = namedSet(batch, command);
  nftnl_set_set_u32(set.get(), NFTNL_SET_ID, batch.sequence);
  for (const auto& [name, attribute] : {std::pair{"flags", NFTNL_SET_FLAGS},
                                        {"keyType", NFTNL_SET_KEY_TYPE},
                                        {"keySize", NFTNL_SET_KEY_LEN},
                                        {"dataType", NFTNL_SET_DATA_TYPE},
                                        {"dataSize", NFTNL_SET_DATA_LEN},
                                        {"maxElements", NFTNL_SET_DESC_SIZE}}) {
    if (!command[name].IsUndefined())
      nftnl_set_set_u32(set.get(), attribute, command.integer(name, UINT32_MAX));
  }
  if (!command["timeoutMs"].IsUndefined())
    nftnl_set_set_u64(set.get(), NFTNL_SET_TIMEOUT, command.integer("timeoutMs", UINT32_MAX));
  if (!command["fieldSizes"].IsUndefined()) {
    const Bytes sizes = toBytes(command["fieldSizes"], "fieldSizes");
    if (sizes.size == 0 || sizes.size >= NFT_REG32_COUNT)
      throw outOfRange("fieldSizes", "from 1 to 15 bytes");
    nftnl_set_set_data(set.get(), NFTNL_SET_DESC_CONCAT, sizes.data, sizes.size);
  }
  if (!command["userData"].IsUndefined()) {
    const Bytes data = toUserData(command["userData"]);
    nftnl_set_set_data(set.get(), NFTNL_SET_USERDATA, data.data, data.size);
  }
  if (!command["each"].IsUndefined())
    nftnl_set_add_expr(set.get(), toNftExpression(command["each"]).release());
  nlmsghdr* message = batch.begin(NFT_MSG_NEWSET, NLM_F_CREATE);
  nftnl_set_nlmsg_build_payload(message, set.get());
  batch.add(message);
}

void putSetDeletion(Batch& batch, const Fields& command) {
  const auto set = namedSet(batch, command);
  nlmsghdr* message = batch.begin(NFT_MSG_DELSET);
  nftnl_set_nlmsg_build_payload(message, set.get());
  batch.add(message);
}

// With no elements, a deletion empties the set.
void putElementList(Batch& batch, nftnl_set* set, uint16_t type) {
  nlmsghdr* message = batch.begin(type, type == NFT_MSG_NEWSETELEM ? NLM_F_CREATE : 0);
  nftnl_set_elems_nlmsg_build_payload(message, set);
  batch.add(message);
}

void putElements(Batch& batch, const Fields& command, uint16_t type) {
  const uint32_t key = toInteger(command["keySize"], "keySize", 1, kMaxKeyBytes);
  const uint32_t end = command.integer("endSize", key);
  const uint32_t data = command.integer("dataSize", kMaxKeyBytes);
  const size_t size = key + end + data;
  const Bytes given = toBytes(command["records"], "records");
  if (given.size % size != 0)
    throw outOfRange("records", "a whole number of elements");
  // A getter that runs below could free the Buffer.
  const std::string records(static_cast<const char*>(given.data), given.size);

  for (size_t at = 0; at < records.size();) {
    const auto set = namedSet(batch, command);
    for (size_t i = 0; i < kElementsPerMessage && at < records.size(); i++, at += size) {
      nftnl_set_elem* element = nftnl_set_elem_alloc();
      if (!element)
        throw std::bad_alloc();
      nftnl_set_elem_add(set.get(), element);
      nftnl_set_elem_set(element, NFTNL_SET_ELEM_KEY, &records[at], key);
      if (end)
        nftnl_set_elem_set(element, NFTNL_SET_ELEM_KEY_END, &records[at + key], end);
      if (data && type == NFT_MSG_NEWSETELEM)
        nftnl_set_elem_set(element, NFTNL_SET_ELEM_DATA, &records[at + key + end], data);
    }
    putElementList(batch, set.get(), type);
  }
}

void putCommand(Batch& batch, const Fields& command) {
  const std::string op = toText(command["op"], "op");
  if (op == "add elements")
    putElements(batch, command, NFT_MSG_NEWSETELEM);
  else if (op == "delete elements")
    putElements(batch, command, NFT_MSG_DELSETELEM);
  else if (op == "flush set")
    putElementList(batch, namedSet(batch, command).get(), NFT_MSG_DELSETELEM);
  else if (op == "add set")
    putSet(batch, command);
  else if (op == "delete set")
    putSetDeletion(batch, command);
  else if (op == "add rule")
    putRule(batch, command);
  else if (op == "delete rule" || op == "flush chain")
    putRuleDeletion(batch, command, op == "flush chain");
  else if (op == "delete chain")
    putChain(batch, command, NFT_MSG_DELCHAIN, 0);
  else if (op == "add chain")
    putChain(batch, command, NFT_MSG_NEWCHAIN, NLM_F_CREATE);
  else if (op == "add table")
    putTable(batch, NFT_MSG_NEWTABLE, NLM_F_CREATE);
  else if (op == "delete table")
    putTable(batch, NFT_MSG_DELTABLE, 0);
  else
    throw outOfRange("op", "a command of nftables");
}

}  // namespace

std::string toNftName(Napi::Value value, const char* name) {
  const std::string text = toText(value, name);
  if (text.empty() || text.size() >= NFT_NAME_MAXLEN)
    throw outOfRange(name, "from 1 to 255 bytes");
  return text;
}

NftTableName::NftTableName(Napi::Value value) {
  const Fields table(value, "table");
  family = toChoice(table["family"], "family",
                    {{"inet", NFPROTO_INET}, {"ip", NFPROTO_IPV4}, {"ip6", NFPROTO_IPV6}});
  name = toNftName(table["name"], "name");
}

std::vector<char> buildNftBatch(const NftTableName& table, Napi::Value commands,
                                Napi::Value options) {
  const Fields given(options.IsUndefined() ? Napi::Object::New(options.Env()) : options, "options");
  const bool anyGeneration = given["generation"].IsUndefined();
  Batch batch(table, anyGeneration ? 0 : given.integer("generation", UINT32_MAX));
  const Napi::Array list = toArray(commands, "commands");
  for (uint32_t i = 0; i < list.Length(); i++) {
    batch.sequence = i + 1;
    putCommand(batch, Fields(list[i], "command"));
  }
  return batch.finish(given["dryRun"].ToBoolean());
}

}  // namespace fairlead
