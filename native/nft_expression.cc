#include "nft_expression.h"

#include <cstdlib>
#include <cstring>

namespace fairlead {
namespace {

enum class Form { Byte, Word, Long, Bytes, Text, Struct };

// A property of an expression in JavaScript, and the attribute of libnftnl that it sets.
struct Property {
  const char* kind;
  const char* name;
  uint16_t attribute;
  Form form = Form::Word;
};

constexpr Property kProperties[] = {
    {"bitwise", "from", NFTNL_EXPR_BITWISE_SREG},
    {"bitwise", "to", NFTNL_EXPR_BITWISE_DREG},
    {"bitwise", "size", NFTNL_EXPR_BITWISE_LEN},
    {"bitwise", "mask", NFTNL_EXPR_BITWISE_MASK, Form::Bytes},
    {"bitwise", "xor", NFTNL_EXPR_BITWISE_XOR, Form::Bytes},
    {"byteorder", "from", NFTNL_EXPR_BYTEORDER_SREG},
    {"byteorder", "to", NFTNL_EXPR_BYTEORDER_DREG},
    {"byteorder", "op", NFTNL_EXPR_BYTEORDER_OP},
    {"byteorder", "size", NFTNL_EXPR_BYTEORDER_LEN},
    {"byteorder", "wordSize", NFTNL_EXPR_BYTEORDER_SIZE},
    {"cmp", "from", NFTNL_EXPR_CMP_SREG},
    {"cmp", "op", NFTNL_EXPR_CMP_OP},
    {"cmp", "data", NFTNL_EXPR_CMP_DATA, Form::Bytes},
    {"ct", "from", NFTNL_EXPR_CT_SREG},
    {"ct", "to", NFTNL_EXPR_CT_DREG},
    {"ct", "key", NFTNL_EXPR_CT_KEY},
    {"ct", "direction", NFTNL_EXPR_CT_DIR, Form::Byte},
    {"dynset", "from", NFTNL_EXPR_DYNSET_SREG_KEY},
    {"dynset", "dataFrom", NFTNL_EXPR_DYNSET_SREG_DATA},
    {"dynset", "op", NFTNL_EXPR_DYNSET_OP},
    {"dynset", "set", NFTNL_EXPR_DYNSET_SET_NAME, Form::Text},
    {"dynset", "timeoutMs", NFTNL_EXPR_DYNSET_TIMEOUT, Form::Long},
    {"fib", "to", NFTNL_EXPR_FIB_DREG},
    {"fib", "result", NFTNL_EXPR_FIB_RESULT},
    {"fib", "flags", NFTNL_EXPR_FIB_FLAGS},
    {"hash", "from", NFTNL_EXPR_HASH_SREG},
    {"hash", "to", NFTNL_EXPR_HASH_DREG},
    {"hash", "size", NFTNL_EXPR_HASH_LEN},
    {"hash", "modulus", NFTNL_EXPR_HASH_MODULUS},
    {"hash", "seed", NFTNL_EXPR_HASH_SEED},
    {"immediate", "to", NFTNL_EXPR_IMM_DREG},
    {"immediate", "data", NFTNL_EXPR_IMM_DATA, Form::Bytes},
    {"immediate", "verdict", NFTNL_EXPR_IMM_VERDICT},
    {"immediate", "chain", NFTNL_EXPR_IMM_CHAIN, Form::Text},
    {"lookup", "from", NFTNL_EXPR_LOOKUP_SREG},
    {"lookup", "to", NFTNL_EXPR_LOOKUP_DREG},
    {"lookup", "set", NFTNL_EXPR_LOOKUP_SET, Form::Text},
    {"lookup", "flags", NFTNL_EXPR_LOOKUP_FLAGS},
    {"masq", "flags", NFTNL_EXPR_MASQ_FLAGS},
    {"masq", "firstPortFrom", NFTNL_EXPR_MASQ_REG_PROTO_MIN},
    {"masq", "lastPortFrom", NFTNL_EXPR_MASQ_REG_PROTO_MAX},
    {"match", "name", NFTNL_EXPR_MT_NAME, Form::Text},
    {"match", "revision", NFTNL_EXPR_MT_REV},
    {"match", "info", NFTNL_EXPR_MT_INFO, Form::Struct},
    {"meta", "from", NFTNL_EXPR_META_SREG},
    {"meta", "to", NFTNL_EXPR_META_DREG},
    {"meta", "key", NFTNL_EXPR_META_KEY},
    {"nat", "type", NFTNL_EXPR_NAT_TYPE},
    {"nat", "family", NFTNL_EXPR_NAT_FAMILY},
    {"nat", "addressFrom", NFTNL_EXPR_NAT_REG_ADDR_MIN},
    {"nat", "portFrom", NFTNL_EXPR_NAT_REG_PROTO_MIN},
    {"payload", "from", NFTNL_EXPR_PAYLOAD_SREG},
    {"payload", "to", NFTNL_EXPR_PAYLOAD_DREG},
    {"payload", "base", NFTNL_EXPR_PAYLOAD_BASE},
    {"payload", "offset", NFTNL_EXPR_PAYLOAD_OFFSET},
    {"payload", "size", NFTNL_EXPR_PAYLOAD_LEN},
    {"payload", "checksumType", NFTNL_EXPR_PAYLOAD_CSUM_TYPE},
    {"payload", "checksumOffset", NFTNL_EXPR_PAYLOAD_CSUM_OFFSET},
    {"payload", "checksumFlags", NFTNL_EXPR_PAYLOAD_FLAGS},
    {"redir", "portFrom", NFTNL_EXPR_REDIR_REG_PROTO_MIN},
    {"redir", "flags", NFTNL_EXPR_REDIR_FLAGS},
    {"reject", "type", NFTNL_EXPR_REJECT_TYPE},
    {"reject", "code", NFTNL_EXPR_REJECT_CODE, Form::Byte},
};

// libnftnl copies a value into a register without checking its size.
constexpr size_t kRegisterBytes = 64;
constexpr size_t kStructBytes = 256;

// The expression frees the struct of an iptables match, so it gets a copy.
void setStruct(nftnl_expr* expression, const Property& property, const Bytes& bytes) {
  if (bytes.size == 0 || bytes.size > kStructBytes)
    throw outOfRange(property.name, "from 1 to 256 bytes");
  void* copy = malloc(bytes.size);
  if (!copy)
    throw std::bad_alloc();
  nftnl_expr_set(expression, property.attribute, memcpy(copy, bytes.data, bytes.size), bytes.size);
}

void setProperty(nftnl_expr* expression, const Property& property, Napi::Value value) {
  const char* name = property.name;
  switch (property.form) {
    case Form::Byte:
      return nftnl_expr_set_u8(expression, property.attribute, toInteger(value, name, 0, 255));
    case Form::Word:
      return nftnl_expr_set_u32(expression, property.attribute,
                                toInteger(value, name, 0, UINT32_MAX));
    case Form::Long:
      return nftnl_expr_set_u64(expression, property.attribute,
                                toInteger(value, name, 0, UINT32_MAX));
    case Form::Text:
      nftnl_expr_set_str(expression, property.attribute, toNftName(value, name).c_str());
      return;
    case Form::Struct:
      return setStruct(expression, property, toBytes(value, name));
    case Form::Bytes:
      const Bytes bytes = toBytes(value, name);
      if (bytes.size == 0 || bytes.size > kRegisterBytes)
        throw outOfRange(name, "from 1 to 64 bytes");
      nftnl_expr_set(expression, property.attribute, bytes.data, bytes.size);
  }
}

}  // namespace

NftObject<nftnl_expr> toNftExpression(Napi::Value value) {
  const Fields fields(value, "expression");
  const std::string kind = toText(fields["kind"], "kind");
  NftObject<nftnl_expr> expression(nftnl_expr_alloc(kind.c_str()), nftnl_expr_free);
  if (!expression)
    throw outOfRange("kind", "an expression of nftables");
  for (const Property& property : kProperties) {
    if (kind != property.kind)
      continue;
    if (const Napi::Value given = fields[property.name]; !given.IsUndefined())
      setProperty(expression.get(), property, given);
  }
  return expression;
}

}  // namespace fairlead
