#include <algorithm>
#include <vector>

#include "addon.h"
#include "pinnable.h"

namespace fairlead {
namespace {

// Bounds the memory of one read, whatever limit is asked for.
constexpr size_t kMaxPageBytes = 64 << 20;
constexpr int kMaxBatchAttempts = 32;

size_t valueBytesOf(const bpf_map_info& info) {
  switch (info.type) {
    case BPF_MAP_TYPE_PERCPU_HASH:
    case BPF_MAP_TYPE_PERCPU_ARRAY:
    case BPF_MAP_TYPE_LRU_PERCPU_HASH:
    case BPF_MAP_TYPE_PERCPU_CGROUP_STORAGE:
      return (size_t{info.value_size} + 7) / 8 * 8 * possibleCpus();
    default:
      return info.value_size;
  }
}

// A cursor is a key, except in a batch read of a hash map, where it is a bucket's number.
size_t cursorBytes(const Map& map) {
  return std::max<size_t>(map.info.key_size, sizeof(uint32_t));
}

struct Page {
  Page(const Map& map, uint32_t capacity)
      : keys(size_t{capacity} * map.info.key_size),
        values(capacity * map.valueBytes),
        next(cursorBytes(map)) {}

  std::vector<uint8_t> keys, values, next;
  uint32_t count = 0;
  bool last = false;
};

// Nothing if this type of map has no batch lookup.
std::optional<Page> readBatch(const Map& map, uint32_t limit, const void* cursor) {
  for (int attempt = 1;; attempt++) {
    Page page(map, limit);
    page.count = limit;
    const int error =
        -bpf_map_lookup_batch(map.fd.get(), const_cast<void*>(cursor), page.next.data(),
                              page.keys.data(), page.values.data(), &page.count, nullptr);
    page.last = error == ENOENT;
    if (error == 0 || page.last)
      return page;
    if (error == kKernelNotSupported || error == EOPNOTSUPP)
      return std::nullopt;
    // ENOSPC: a bucket comes whole or not at all. EINTR: entries were deleted under the walk.
    if ((error != ENOSPC && error != EINTR) || attempt == kMaxBatchAttempts)
      throw systemFailure(error, "read map " + map.name);
    if (error == ENOSPC)
      limit *= 2;
  }
}

Page readKeyByKey(const Map& map, uint32_t limit, const void* cursor) {
  Page page(map, limit);
  while (page.count < limit) {
    uint8_t* key = page.keys.data() + size_t{page.count} * map.info.key_size;
    const int stepped = bpf_map_get_next_key(map.fd.get(), cursor, key);
    page.last = stepped == -ENOENT;
    if (page.last)
      break;
    check(stepped, "read map", map.name);
    std::copy_n(key, map.info.key_size, page.next.data());
    cursor = page.next.data();

    const int found =
        bpf_map_lookup_elem(map.fd.get(), key, page.values.data() + page.count * map.valueBytes);
    if (found == -ENOENT)  // An empty slot, or deleted since the step.
      continue;
    check(found, "read map", map.name);
    page.count++;
  }
  return page;
}

Napi::Value mapRead(const Call& call) {
  const Map& map = self<Map>(call);
  const size_t asked = toInteger(call[0], "limit", 1, UINT32_MAX);
  const void* cursor =
      call[1].IsUndefined() ? nullptr : toBytes(call[1], "cursor", cursorBytes(map)).data;
  if (map.info.key_size == 0)
    throw Failure{"EINVAL", "cannot read map " + map.name + ": it has no keys"};

  // One more than the map can hold, so that a read of all of it also finds the end.
  const size_t useful = size_t{map.info.max_entries} + 1;
  const size_t affordable = kMaxPageBytes / (map.info.key_size + map.valueBytes) + 1;
  const auto limit = static_cast<uint32_t>(std::min({asked, useful, affordable}));
  std::optional<Page> page = readBatch(map, limit, cursor);
  if (!page)
    page = readKeyByKey(map, limit, cursor);

  const Napi::Env env = call.Env();
  const size_t count = page->count;
  Record result(env);
  result.set("count", count)
      .set("keys", copyToBuffer(env, page->keys.data(), count * map.info.key_size))
      .set("values", copyToBuffer(env, page->values.data(), count * map.valueBytes));
  if (!page->last)
    result.set("next", copyToBuffer(env, page->next.data(), page->next.size()));
  return result.value();
}

Napi::Value mapLookup(const Call& call) {
  const Map& map = self<Map>(call);
  const Bytes key = toBytes(call[0], "key", map.info.key_size);
  std::vector<uint8_t> value(map.valueBytes);
  const int result = bpf_map_lookup_elem(map.fd.get(), key.data, value.data());
  if (result == -ENOENT)
    return {};
  check(result, "look up in map", map.name);
  return copyToBuffer(call.Env(), value.data(), value.size());
}

Napi::Value mapUpdate(const Call& call) {
  const Map& map = self<Map>(call);
  const Bytes key = toBytes(call[0], "key", map.info.key_size);
  const Bytes value = toBytes(call[1], "value", map.valueBytes);
  uint32_t flags = BPF_ANY;
  if (!call[2].IsUndefined())
    flags = toChoice(call[2], "only", {{"create", BPF_NOEXIST}, {"replace", BPF_EXIST}});
  check(bpf_map_update_elem(map.fd.get(), key.data, value.data, flags), "update map", map.name);
  return {};
}

Napi::Value mapUpdateAll(const Call& call) {
  const Map& map = self<Map>(call);
  const Bytes keys = toBytes(call[0], "keys");
  uint32_t count = map.info.key_size ? keys.size / map.info.key_size : 0;
  toBytes(call[0], "keys", size_t{count} * map.info.key_size);
  const Bytes values = toBytes(call[1], "values", count * map.valueBytes);
  if (count)
    check(bpf_map_update_batch(map.fd.get(), keys.data, values.data, &count, nullptr), "update map",
          map.name);
  return {};
}

Napi::Value mapDelete(const Call& call) {
  const Map& map = self<Map>(call);
  const Bytes key = toBytes(call[0], "key", map.info.key_size);
  const int result = bpf_map_delete_elem(map.fd.get(), key.data);
  if (result != -ENOENT)
    check(result, "delete from map", map.name);
  return Napi::Boolean::New(call.Env(), result == 0);
}

Napi::Value mapInfo(const Call& call) {
  const Map& map = self<Map>(call);
  return describeMap(call.Env(), map.name.c_str(), map.info).set("id", map.info.id).value();
}

Napi::Value mapEmptyCopy(const Call& call) {
  const Map& map = self<Map>(call);
  const uint32_t maxEntries = toInteger(call[0], "maxEntries", 1, UINT32_MAX);
  if (!map.types)
    throw Failure{"EINVAL", "cannot copy map " + map.name + ": its types are not known"};
  bpf_map_create_opts options;
  memset(&options, 0, sizeof options);
  options.sz = sizeof options;
  options.map_flags = map.info.map_flags;
  options.btf_fd = map.types->btf.get();
  options.btf_key_type_id = map.types->key;
  options.btf_value_type_id = map.types->value;
  const int fd = bpf_map_create(static_cast<bpf_map_type>(map.info.type), map.name.c_str(),
                                map.info.key_size, map.info.value_size, maxEntries, &options);
  return wrap(call.Env(), std::make_unique<Map>(Fd(check(fd, "enlarge map", map.name))));
}

Napi::Value openMap(const Call& call) {
  return wrap(call.Env(), std::make_unique<Map>(openPinned(toText(call[0], "pinned"), "map")));
}

}  // namespace

Map::Map(Fd descriptor)
    : fd(std::move(descriptor)),
      info(queryInfo<bpf_map_info>(fd)),
      name(info.name),
      valueBytes(valueBytesOf(info)) {}

Record describeMap(Napi::Env env, const char* name, const bpf_map_info& info) {
  const char* type = libbpf_bpf_map_type_str(static_cast<bpf_map_type>(info.type));
  return Record(env)
      .set("name", name)
      .set("type", type ? type : "unknown")
      .set("keySize", info.key_size)
      .set("valueSize", info.value_size)
      .set("maxEntries", info.max_entries)
      .set("flags", info.map_flags);
}

void exportMap(Napi::Object exports) {
  defineClass(exports.Env(), Map::kName,
              {{"info", mapInfo},
               {"lookup", mapLookup},
               {"update", mapUpdate},
               {"updateAll", mapUpdateAll},
               {"delete", mapDelete},
               {"read", mapRead},
               {"emptyCopy", mapEmptyCopy},
               {"descriptor", descriptor<Map>},
               {"pin", pin<Map>}});
  defineMethods(exports, {{"openMap", openMap}});
}

}  // namespace fairlead
