#pragma once

#include <libmnl/libmnl.h>

#include <string>
#include <vector>

#include "call.h"

// Turns the commands of src/native-nftables.ts into netlink messages.
namespace fairlead {

// Owns an object of libnftnl.
template <typename T>
using NftObject = std::unique_ptr<T, void (*)(const T*)>;

template <typename T>
NftObject<T> ownNft(T* object, void (*release)(const T*)) {
  if (!object)
    throw std::bad_alloc();
  return NftObject<T>(object, release);
}

struct NftTableName {
  explicit NftTableName(Napi::Value value);

  uint16_t family;
  std::string name;
};

std::string toNftName(Napi::Value value, const char* name);

// The messages of one transaction. Those of the nth command have the sequence number n + 1.
std::vector<char> buildNftBatch(const NftTableName& table, Napi::Value commands,
                                Napi::Value options);

}  // namespace fairlead
