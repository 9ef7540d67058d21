#pragma once

#include <bpf/btf.h>
#include <napi.h>

namespace fairlead {

// The CType of a BTF type.
Napi::Value describeType(Napi::Env env, const btf* types, uint32_t id, int depth = 0);

}  // namespace fairlead
