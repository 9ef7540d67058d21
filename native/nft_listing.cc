#include "nft_listing.h"

#include <arpa/inet.h>
#include <endian.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/nfnetlink.h>

// libnftnl is not used here: it refuses a whole rule for one expression that it does not know.
namespace fairlead {
namespace {

enum class Listed { Number, Text, Bytes, Data };

struct ListedProperty {
  const char* kind;
  const char* name;
  uint16_t attribute;
  Listed form = Listed::Number;
};

// The names are those of nft_expression.cc. Of any other expression only the kind is listed.
constexpr ListedProperty kListedProperties[] = {
    {"bitwise", "from", NFTA_BITWISE_SREG},
    {"bitwise", "to", NFTA_BITWISE_DREG},
    {"bitwise", "mask", NFTA_BITWISE_MASK, Listed::Data},
    {"bitwise", "xor", NFTA_BITWISE_XOR, Listed::Data},
    {"cmp", "from", NFTA_CMP_SREG},
    {"cmp", "op", NFTA_CMP_OP},
    {"cmp", "data", NFTA_CMP_DATA, Listed::Data},
    {"ct", "to", NFTA_CT_DREG},
    {"ct", "key", NFTA_CT_KEY},
    {"immediate", "to", NFTA_IMMEDIATE_DREG},
    {"immediate", "data", NFTA_IMMEDIATE_DATA, Listed::Data},
    {"lookup", "from", NFTA_LOOKUP_SREG},
    {"lookup", "to", NFTA_LOOKUP_DREG},
    {"lookup", "set", NFTA_LOOKUP_SET, Listed::Text},
    {"lookup", "flags", NFTA_LOOKUP_FLAGS},
    {"match", "name", NFTA_MATCH_NAME, Listed::Text},
    {"match", "revision", NFTA_MATCH_REV},
    {"match", "info", NFTA_MATCH_INFO, Listed::Bytes},
    {"meta", "to", NFTA_META_DREG},
    {"meta", "key", NFTA_META_KEY},
    {"nat", "type", NFTA_NAT_TYPE},
    {"nat", "family", NFTA_NAT_FAMILY},
    {"nat", "addressFrom", NFTA_NAT_REG_ADDR_MIN},
    {"nat", "portFrom", NFTA_NAT_REG_PROTO_MIN},
    {"payload", "to", NFTA_PAYLOAD_DREG},
    {"payload", "base", NFTA_PAYLOAD_BASE},
    {"payload", "offset", NFTA_PAYLOAD_OFFSET},
    {"payload", "size", NFTA_PAYLOAD_LEN},
    {"range", "from", NFTA_RANGE_SREG},
    {"range", "op", NFTA_RANGE_OP},
    {"range", "data", NFTA_RANGE_FROM_DATA, Listed::Data},
    {"range", "last", NFTA_RANGE_TO_DATA, Listed::Data},
    {"target", "name", NFTA_TARGET_NAME, Listed::Text},
    {"target", "revision", NFTA_TARGET_REV},
    {"target", "info", NFTA_TARGET_INFO, Listed::Bytes},
};

// A Data attribute holds bytes, or else a verdict, which sets "verdict" and perhaps "chain".
void copy(Napi::Env env, Record& record, const Attributes& from, const char* name, uint16_t type,
          Listed form) {
  const nlattr* attribute = from.find(type);
  if (!attribute)
    return;
  if (form == Listed::Number) {
    record.set(name, ntohl(from.number(type).value_or(0)));
  } else if (form == Listed::Text) {
    record.set(name, from.text(type).value_or(""));
  } else if (form == Listed::Bytes) {
    record.set(name, copyToBuffer(env, static_cast<const uint8_t*>(mnl_attr_get_payload(attribute)),
                                  mnl_attr_get_payload_len(attribute)));
  } else {
    const Attributes data = from.nested(type), verdict = data.nested(NFTA_DATA_VERDICT);
    copy(env, record, data, name, NFTA_DATA_VALUE, Listed::Bytes);
    copy(env, record, verdict, "verdict", NFTA_VERDICT_CODE, Listed::Number);
    copy(env, record, verdict, "chain", NFTA_VERDICT_CHAIN, Listed::Text);
  }
}

const char* familyOf(const Reply& reply) {
  switch (reply.header<nfgenmsg>().nfgen_family) {
    case NFPROTO_INET:
      return "inet";
    case NFPROTO_IPV4:
      return "ip";
    case NFPROTO_IPV6:
      return "ip6";
    default:
      return nullptr;
  }
}

}  // namespace

uint64_t bigEndian64(const Attributes& attributes, uint16_t type) {
  const nlattr* attribute = attributes.find(type);
  const bool valid = attribute && mnl_attr_validate(attribute, MNL_TYPE_U64) == 0;
  return valid ? be64toh(mnl_attr_get_u64(attribute)) : 0;
}

void appendTable(Napi::Array list, const Reply& reply) {
  const Attributes table = reply.attributes<nfgenmsg>();
  const uint32_t flags = ntohl(table.number(NFTA_TABLE_FLAGS).value_or(0));
  if (const char* family = familyOf(reply))
    append(list, Record(list.Env())
                     .set("family", family)
                     .set("name", table.text(NFTA_TABLE_NAME).value_or(""))
                     .set("handle", bigEndian64(table, NFTA_TABLE_HANDLE))
                     .set("dormant", (flags & NFT_TABLE_F_DORMANT) != 0)
                     .value());
}

void appendChain(Napi::Array list, const Reply& reply) {
  const Attributes chain = reply.attributes<nfgenmsg>();
  Record record(list.Env());
  copy(list.Env(), record, chain, "table", NFTA_CHAIN_TABLE, Listed::Text);
  copy(list.Env(), record, chain, "name", NFTA_CHAIN_NAME, Listed::Text);
  copy(list.Env(), record, chain, "policy", NFTA_CHAIN_POLICY, Listed::Number);
  copy(list.Env(), record, chain.nested(NFTA_CHAIN_HOOK), "hook", NFTA_HOOK_HOOKNUM,
       Listed::Number);
  append(list, record.value());
}

void appendRule(Napi::Array list, const Reply& reply) {
  const Napi::Env env = list.Env();
  const Attributes rule = reply.attributes<nfgenmsg>();
  const Napi::Array expressions = Napi::Array::New(env);
  for (const Attributes& expression : rule.nested(NFTA_RULE_EXPRESSIONS).items()) {
    const std::string kind = expression.text(NFTA_EXPR_NAME).value_or("");
    const Attributes data = expression.nested(NFTA_EXPR_DATA);
    Record record(env);
    for (const ListedProperty& property : kListedProperties) {
      if (kind == property.kind)
        copy(env, record, data, property.name, property.attribute, property.form);
    }
    append(expressions, record.set("kind", kind).value());
  }
  append(list, Record(env)
                   .set("chain", rule.text(NFTA_RULE_CHAIN).value_or(""))
                   .set("handle", bigEndian64(rule, NFTA_RULE_HANDLE))
                   .set("expressions", expressions)
                   .value());
}

void appendSet(Napi::Array list, const Reply& reply) {
  append(list, Napi::String::New(list.Env(),
                                 reply.attributes<nfgenmsg>().text(NFTA_SET_NAME).value_or("")));
}

void appendElements(Napi::Array list, const Reply& reply) {
  const Attributes elements = reply.attributes<nfgenmsg>().nested(NFTA_SET_ELEM_LIST_ELEMENTS);
  for (const Attributes& element : elements.items()) {
    Record record(list.Env());
    copy(list.Env(), record, element, "key", NFTA_SET_ELEM_KEY, Listed::Data);
    copy(list.Env(), record, element, "keyEnd", NFTA_SET_ELEM_KEY_END, Listed::Data);
    copy(list.Env(), record, element, "data", NFTA_SET_ELEM_DATA, Listed::Data);
    copy(list.Env(), record, element, "flags", NFTA_SET_ELEM_FLAGS, Listed::Number);
    append(list, record.value());
  }
}

}  // namespace fairlead
