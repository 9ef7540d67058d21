#pragma once

#include "call.h"
#include "netlink.h"

// Turns the kernel's listings of nftables into JavaScript objects.
namespace fairlead {

uint64_t bigEndian64(const Attributes& attributes, uint16_t type);

// Each appends what the reply describes to the list, if anything.
void appendTable(Napi::Array list, const Reply& reply);
void appendChain(Napi::Array list, const Reply& reply);
void appendRule(Napi::Array list, const Reply& reply);
void appendSet(Napi::Array list, const Reply& reply);
void appendElements(Napi::Array list, const Reply& reply);

}  // namespace fairlead
