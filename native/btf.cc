#include "btf.h"

#include <string_view>

#include "call.h"

namespace fairlead {
namespace {

// The kernel's own limit. Past it, the BTF is malformed and may contain itself.
constexpr int kMaxTypeDepth = 32;

const char* nameAt(const btf* types, uint32_t offset) {
  const char* name = btf__name_by_offset(types, offset);
  return name ? name : "";
}

Record typeOfKind(Napi::Env env, const char* kind, int64_t size) {
  return Record(env).set("kind", kind).set("size", size);
}

// The kernel owns these fields: it ignores what is written to them and reads them as zero.
bool isKernelStruct(std::string_view name) {
  return name == "bpf_timer" || name == "bpf_spin_lock";
}

Napi::Value enumValues(Napi::Env env, const btf* types, const btf_type* type) {
  const bool isSigned = btf_kflag(type);
  Record values(env);
  for (uint32_t i = 0; i < btf_vlen(type); i++) {
    if (btf_is_enum(type)) {
      const auto& item = btf_enum(type)[i];
      values.set(nameAt(types, item.name_off),
                 isSigned ? int64_t{item.val} : int64_t{static_cast<uint32_t>(item.val)});
    } else {
      const auto& item = btf_enum64(type)[i];
      const uint64_t bits = btf_enum64_value(&item);
      values.set(nameAt(types, item.name_off), isSigned
                                                   ? static_cast<double>(static_cast<int64_t>(bits))
                                                   : static_cast<double>(bits));
    }
  }
  return values.value();
}

Napi::Value structFields(Napi::Env env, const btf* types, const btf_type* type, int depth) {
  const Napi::Array fields = Napi::Array::New(env);
  for (uint32_t i = 0; i < btf_vlen(type); i++) {
    const btf_member& member = btf_members(type)[i];
    const uint32_t firstBit = btf_member_bit_offset(type, i);
    const uint32_t bits = btf_member_bitfield_size(type, i);
    // A bitfield is given as the bytes that it touches.
    const Napi::Value fieldType =
        bits > 0 ? typeOfKind(env, "opaque", (firstBit % 8 + bits + 7) / 8).value()
                 : describeType(env, types, member.type, depth + 1);
    append(fields, Record(env)
                       .set("name", nameAt(types, member.name_off))
                       .set("offset", firstBit / 8)
                       .set("type", fieldType)
                       .value());
  }
  return fields;
}

}  // namespace

Napi::Value describeType(Napi::Env env, const btf* types, uint32_t id, int depth) {
  const btf_type* type = btf__type_by_id(types, id);
  if (!type || depth > kMaxTypeDepth)
    throw Failure{"EINVAL", "cannot describe a map's type: the object's BTF is malformed"};
  if (btf_is_typedef(type) || btf_is_mod(type))
    return describeType(env, types, type->type, depth + 1);

  const int64_t size = btf__resolve_size(types, id);
  if (size < 0)
    throw systemFailure(-size, "find the size of a map's type");
  const char* name = nameAt(types, type->name_off);
  if (btf_is_int(type))
    return typeOfKind(env, "int", size).set("name", name).value();
  if (btf_is_any_enum(type))
    return typeOfKind(env, "enum", size)
        .set("name", name)
        .set("values", enumValues(env, types, type))
        .value();
  if (btf_is_array(type))
    return typeOfKind(env, "array", size)
        .set("length", btf_array(type)->nelems)
        .set("element", describeType(env, types, btf_array(type)->type, depth + 1))
        .value();
  if (btf_is_struct(type) && !isKernelStruct(name))
    return typeOfKind(env, "struct", size)
        .set("name", name)
        .set("fields", structFields(env, types, type, depth))
        .value();
  return typeOfKind(env, "opaque", size).value();
}

}  // namespace fairlead
